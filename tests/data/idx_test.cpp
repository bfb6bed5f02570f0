#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using Bytes = std::vector<unsigned char>;

namespace {

Variable read_bytes(const Bytes& bytes) {
  struct File {
    std::string path =
        std::filesystem::temp_directory_path() / ("ember-idx-" + std::to_string(getpid()));
    ~File() { std::remove(path.c_str()); }
  } const file;
  std::ofstream(file.path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  return data::read_idx(file.path);
}

/// The bytes 7, 8 and 9 as a gzipped IDX file.
const Bytes gzipped{31, 139, 8,   0,   0,   0, 0, 0,   2,   3,  99,  96, 224, 96, 100, 96,
                    96, 96,  102, 231, 224, 4, 0, 173, 152, 10, 186, 11, 0,   0,  0};

}  // namespace

TEST_CASE("read_idx reads every element type, gzipped or not") {
  const Variable bytes = read_bytes({0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 2, 3, 255});
  CHECK(bytes.shape() == Shape{1, 2});
  CHECK(bytes.dtype() == DType::uint8);
  CHECK(numbers(bytes) == Numbers{3, 255});
  CHECK(numbers(read_bytes(gzipped)) == Numbers{7, 8, 9});
  CHECK(numbers(read_bytes({0, 0, 9, 0, 254})) == Numbers{-2});
  CHECK(numbers(read_bytes({0, 0, 11, 0, 254, 1})) == Numbers{-511});
  CHECK(numbers(read_bytes({0, 0, 12, 0, 0, 1, 0, 2})) == Numbers{65538});
  CHECK(numbers(read_bytes({0, 0, 13, 0, 0xBF, 0xC0, 0, 0})) == Numbers{-1.5});
  CHECK(numbers(read_bytes({0, 0, 14, 0, 0x40, 4, 0, 0, 0, 0, 0, 0})) == Numbers{2.5});
  CHECK(read_bytes({0, 0, 8, 1, 0, 0, 0, 0}).shape() == Shape{0});
}

TEST_CASE("read_idx refuses a file that is missing, foreign, cut short, too long or damaged") {
  CHECK_REFUSED(data::read_idx("no/such/file"), "cannot open no/such/file");
  CHECK_REFUSED(read_bytes({}), "ends after 0 of its 4 opening bytes");
  CHECK_REFUSED(read_bytes({'<', 'h', 't', 'm', 'l'}), "is no IDX file");
  CHECK_REFUSED(read_bytes({0, 0, 7, 0, 1}), "unknown element type 0x07");
  CHECK_REFUSED(read_bytes({0, 0, 8, 200}), "has 200 dimensions");
  CHECK_REFUSED(read_bytes({0, 0, 8, 2, 0, 0, 0, 1}), "ends after 1 of its 2 extents");
  CHECK_REFUSED(read_bytes({0, 0, 8, 2, 1, 0, 0, 0, 1, 0, 0, 0, 5}),
                "ends after 1 of its 281474976710656 elements");
  CHECK_REFUSED(read_bytes({0, 0, 8, 2, 255, 0, 0, 0, 255, 0, 0, 0}), "impossible shape");
  CHECK_REFUSED(read_bytes({0, 0, 8, 0, 1, 2}), "goes on after the elements");
  CHECK_REFUSED(read_bytes({gzipped.begin(), gzipped.end() - 5}), "unexpected end of file");
  Bytes damaged = gzipped;
  damaged[damaged.size() - 6] ^= 1;
  CHECK_REFUSED(read_bytes(damaged), "incorrect data check");
}
