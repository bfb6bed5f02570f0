#include "framework/data/logging/log_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

std::size_t size_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

int open_with_folders(const std::string& path) {
  // Where a folder cannot be made, `open` gives the reason.
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1))
    mkdir(path.substr(0, end).c_str(), 0777);
  return open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

}  // namespace

LogFile::LogFile(const char* owner, std::string path)
    : owner_(owner), path_(std::move(path)), descriptor_(open_with_folders(path_)) {
  if (descriptor_ < 0) refuse("open", errno);
}

LogFile::~LogFile() { close(descriptor_); }

std::string LogFile::contents() const {
  std::string bytes(size_of(descriptor_), '\0');
  for (std::size_t have = 0; have < bytes.size();) {
    const ssize_t got = pread(descriptor_, &bytes[have], bytes.size() - have, have);
    if (got <= 0) refuse("read", got < 0 ? errno : EIO);
    have += got;
  }
  return bytes;
}

void LogFile::cut_to(std::size_t bytes) {
  if (bytes < size_of(descriptor_) && ftruncate(descriptor_, bytes) != 0) refuse("shorten", errno);
}

void LogFile::append(std::string_view record) {
  for (std::size_t written = 0; written < record.size();) {
    if (const ssize_t more = write(descriptor_, &record[written], record.size() - written);
        more >= 0) {
      written += more;
    } else if (const int error = errno; error != EINTR) {
      cut_to(size_of(descriptor_) - written);
      refuse("write", error);
    }
  }
}

void LogFile::refuse(const char* action, int error) const {
  fail("{}: cannot {} {}: {}", owner_, action, path_, std::strerror(error));
}

}  // namespace ember::detail
