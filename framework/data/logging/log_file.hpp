#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ember::detail {

/// A file that grows by whole records. It is created, with its folders, if it is missing.
class LogFile {
 public:
  /// Its errors carry the name `owner`.
  LogFile(const char* owner, std::string path);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  /// What it holds; nothing, for a pipe or a terminal.
  [[nodiscard]] std::string contents() const;
  /// Keeps only the first bytes.
  void cut_to(std::size_t bytes);
  /// If the disk cannot take all of the record, it throws and leaves none of it.
  void append(std::string_view record);

 private:
  [[noreturn]] void refuse(const char* action, int error) const;

  const char* owner_;
  std::string path_;
  int descriptor_;
};

}  // namespace ember::detail
