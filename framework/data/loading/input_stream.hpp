#pragma once

#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <string>

#include "framework/core/fail.hpp"

namespace ember::detail {

/// A file or a pipe that is read from start to end, and decompressed on the way if it is gzipped.
class InputStream {
 public:
  /// Its errors carry the name `operation`.
  InputStream(const char* operation, const std::string& path)
      : operation_(operation), file_(gzopen(path.c_str(), "rb")) {
    if (!file_) fail("{}: cannot open {}: {}", operation, path, std::strerror(errno));
  }

  /// Returns how many bytes it read, which is fewer only at the end.
  std::size_t fill(void* buffer, std::size_t bytes) {
    const int got = gzread(file_.get(), buffer, static_cast<unsigned>(bytes));
    int status = Z_OK;
    const char* reason = gzerror(file_.get(), &status);  // it names the file
    if (got < 0 || status != Z_OK) fail("{}: cannot read {}", operation_, reason);
    return static_cast<std::size_t>(got);
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  const char* operation_;
  std::unique_ptr<gzFile_s, Close> file_;
};

}  // namespace ember::detail
