#pragma once

// The two ends of every format: a file to read at any offset, and one that appears all at once.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {

/// Refuses a tensor that is sound, but that no Variable can hold. See `LeftOut`.
class Unsupported : public Error {
 public:
  using Error::Error;

  [[nodiscard]] static Unsupported dtype(std::string_view name);
};

/// Runs `work`, and puts the subject before the message of an Error that it throws.
template <class Work>
decltype(auto) concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const Unsupported& error) {
    throw Unsupported(std::string(subject) + ": " + error.what());
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  }
}

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

/// A regular file, open for reading. Its errors give the cause alone: see `concerning`.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  [[nodiscard]] bool starts_with(std::string_view magic) const;
  /// Refuses a file that ends before `what` does.
  void check_holds(std::int64_t offset, std::int64_t count, std::string_view what) const;
  /// Large reads are shared among the threads.
  void read(std::int64_t offset, std::int64_t count, void* into) const;
  /// The bytes of `what`, which are allocated only if the file holds them.
  [[nodiscard]] std::string bytes(std::int64_t offset, std::int64_t count,
                                  std::string_view what) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// A file that takes the place of `path` at `commit`. Until then, whatever happens to the process
/// or the disk, the path keeps what it had. A device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// How many bytes were written.
  [[nodiscard]] std::int64_t size() const { return size_; }
  void commit();

 private:
  std::string target_;     ///< with links followed; empty when writing directly
  std::string temporary_;  ///< empty while the new file has no name
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// The number in the first `size` bytes, of which the lowest comes first.
[[nodiscard]] std::uint64_t little_endian(std::string_view bytes, std::size_t size);
void append_little_endian(std::string& bytes, std::uint64_t number, std::size_t size);

/// Continues a CRC-32, which starts at 0.
[[nodiscard]] std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far = 0);

}  // namespace ember::detail
