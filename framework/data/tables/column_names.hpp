#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ember::detail {

/// Equal for names that differ only in case, or in the spaces, hyphens and underscores between
/// their words.
[[nodiscard]] std::wstring name_key(std::string_view name);

/// "x" for "# x", as NumPy writes the first name of a header.
[[nodiscard]] std::string_view uncommented(std::string_view name);

/// A table's columns, by name.
class ColumnNames {
 public:
  void push_back(std::string name);

  [[nodiscard]] const std::vector<std::string>& all() const { return names_; }
  /// The columns with just that name; else those with its key; else the first, if it is "# name".
  [[nodiscard]] std::vector<std::size_t> matches(const std::string& name) const;
  /// Those with just that name.
  [[nodiscard]] const std::vector<std::size_t>* exactly(const std::string& name) const;

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, std::vector<std::size_t>> by_name_;
  std::unordered_map<std::wstring, std::vector<std::size_t>> by_key_;
};

}  // namespace ember::detail
