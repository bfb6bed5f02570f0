#include "framework/data/idx.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "framework/core/fail.hpp"
#include "framework/data/loading/input_stream.hpp"
#include "framework/ops/creation.hpp"

namespace ember::data {
namespace {

class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), file_("read_idx", path) {}

  /// Big-endian numbers. The list grows as they arrive, since a header may lie.
  template <class T>
  std::vector<T> read(std::int64_t count, const char* what) {
    constexpr std::int64_t piece = 1 << 20;
    std::vector<T> numbers;
    while (std::ssize(numbers) < count) {
      const std::int64_t have = std::ssize(numbers);
      const std::int64_t wanted = std::min(piece, count - have);
      numbers.resize(have + wanted);
      if (const std::int64_t got = file_.fill(&numbers[have], wanted * sizeof(T)) / sizeof(T);
          got < wanted) {
        fail("read_idx: {} ends after {} of its {} {}", path_, have + got, count, what);
      }
    }
    if constexpr (sizeof(T) > 1 && std::endian::native == std::endian::little) {
      for (T& number : numbers)
        std::reverse(reinterpret_cast<char*>(&number), reinterpret_cast<char*>(&number + 1));
    }
    return numbers;
  }

  template <class Stored, class T = Stored>
  Variable read_elements(const Shape& shape) {
    const std::vector<Stored> stored = read<Stored>(shape.numel(), "elements");
    // Reading on to the end also checks gzip's checksum.
    if (char extra = 0; file_.fill(&extra, 1) != 0)
      fail("read_idx: {} goes on after the elements of shape {}", path_, shape);
    if constexpr (std::is_same_v<Stored, T>) {
      return from_values(stored, shape);
    } else {
      return from_values(std::vector<T>(stored.begin(), stored.end()), shape);
    }
  }

 private:
  const std::string& path_;
  detail::InputStream file_;
};

}  // namespace

Variable read_idx(const std::string& path) {
  Reader reader(path);
  const auto magic = reader.read<std::uint8_t>(4, "opening bytes");
  if (magic[0] != 0 || magic[1] != 0)
    fail("read_idx: {} is no IDX file: it does not start with two zero bytes", path);
  if (magic[3] > max_rank)
    fail("read_idx: {} has {} dimensions, but a tensor has at most {}", path, magic[3], max_rank);
  Shape shape;
  double elements = 1;
  for (const std::uint32_t extent : reader.read<std::uint32_t>(magic[3], "extents")) {
    shape.push_back(extent);
    elements *= std::max(extent, 1U);
  }
  if (elements >= 0x1p62) fail("read_idx: {} claims the impossible shape {}", path, shape);
  switch (magic[2]) {
    case 0x08: return reader.read_elements<std::uint8_t>(shape);
    case 0x09: return reader.read_elements<std::int8_t, std::int32_t>(shape);
    case 0x0B: return reader.read_elements<std::int16_t, std::int32_t>(shape);
    case 0x0C: return reader.read_elements<std::int32_t>(shape);
    case 0x0D: return reader.read_elements<float>(shape);
    case 0x0E: return reader.read_elements<double>(shape);
    default: fail("read_idx: {} has the unknown element type {:#04x}", path, magic[2]);
  }
}

}  // namespace ember::data
