#include "framework/io/detail/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "framework/core/parallel.hpp"

namespace ember::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(const char* action) {
  fail("cannot {}: {}", action, std::generic_category().message(errno));
}

/// Saving through a link replaces what it points to, which need not exist yet.
fs::path behind_links(fs::path path) {
  constexpr int most_links = 40;
  for (int link = 0; link < most_links; ++link) {
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(path, is_no_link);
    if (is_no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// Calls `create(name)` with names beside `target` until one is free.
template <class Create>
std::string claim_temporary(const std::string& target, const Create& create) {
  static std::atomic<unsigned> count = 0;
  while (true) {
    std::string name = folder_of(target) / fmt::format(".ember-{}-{}.tmp", getpid(), count++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) fail_to("create a file in its folder");
  }
}

std::string path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

/// A file without a name leaves nothing behind after a kill. Not every file system has them.
Descriptor open_unnamed(const fs::path& folder) {
  Descriptor file(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  const bool can_be_named = file.is_open() && access(path_of(file).c_str(), F_OK) == 0;
  return can_be_named ? std::move(file) : Descriptor();
}

}  // namespace

Unsupported Unsupported::dtype(std::string_view name) {
  return Unsupported{fmt::format("it has the dtype {}, which Ember cannot load", in_quotes(name))};
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(const std::string& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status = {};
  if (!descriptor_.is_open() || fstat(descriptor_.get(), &status) != 0) fail_to("open it");
  if (S_ISDIR(status.st_mode)) fail("it is a folder");
  if (!S_ISREG(status.st_mode)) fail("it is a pipe or a device, but a regular file is needed");
  size_ = status.st_size;
  if (size_ == 0) fail("it is empty");
}

bool InputFile::starts_with(std::string_view magic) const {
  return size_ >= std::ssize(magic) && bytes(0, std::ssize(magic), "its start") == magic;
}

void InputFile::check_holds(std::int64_t offset, std::int64_t count, std::string_view what) const {
  if (offset < 0 || count < 0 || offset > size_ || count > size_ - offset) {
    fail("it is truncated: {} needs {} bytes from byte {}, but the file has {} in all", what,
         static_cast<std::uint64_t>(count), static_cast<std::uint64_t>(offset), size_);
  }
}

void InputFile::read(std::int64_t offset, std::int64_t count, void* into) const {
  constexpr std::int64_t piece = 2 << 20;
  parallel_for(count, piece, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const ssize_t got =
          pread(descriptor_.get(), static_cast<char*>(into) + begin, end - begin, offset + begin);
      if (got == 0) fail("it was truncated while it was being read");
      if (got < 0 && errno != EINTR) fail_to("read it");
      if (got > 0) begin += got;
    }
  });
}

std::string InputFile::bytes(std::int64_t offset, std::int64_t count, std::string_view what) const {
  check_holds(offset, count, what);
  std::string result(count, '\0');
  read(offset, count, result.data());
  return result;
}

AtomicFile::AtomicFile(const std::string& path) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path.empty())) fail_to("write it");
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!descriptor_.is_open()) fail_to("write it");
    return;
  }
  // A rename would replace even a file that its owner has protected.
  if (exists && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_to("write it");

  target_ = behind_links(path);
  descriptor_ = open_unnamed(folder_of(target_));
  if (!descriptor_.is_open()) {
    temporary_ = claim_temporary(target_, [&](const char* name) {
      descriptor_ = Descriptor(open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
      return descriptor_.is_open();
    });
  }
  if (exists) fchmod(descriptor_.get(), old.st_mode & 0777);  // some file systems have no modes
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_to("write it");
    bytes.remove_prefix(put);
    size_ += put;
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  // The bytes reach the disk before the name does, and a full disk may show only now.
  if (fsync(descriptor_.get()) != 0 && errno != EINVAL) fail_to("write it");
  if (temporary_.empty()) {
    const std::string unnamed = path_of(descriptor_);
    temporary_ = claim_temporary(target_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("replace it");
  temporary_.clear();
  // If this fails, a power cut may bring the previous file back, which is whole too.
  const Descriptor folder(open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) fsync(folder.get());
}

std::uint64_t little_endian(std::string_view bytes, std::size_t size) {
  std::uint64_t number = 0;
  while (size > 0) number = number << 8 | static_cast<unsigned char>(bytes.at(--size));
  return number;
}

void append_little_endian(std::string& bytes, std::uint64_t number, std::size_t size) {
  for (; size > 0; --size, number >>= 8) bytes += static_cast<char>(number & 0xFF);
}

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far) {
  if (bytes.empty()) return so_far;  // zlib takes a null pointer as a request to start again
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace ember::detail
