#include "framework/data/tables/column_names.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "framework/data/tables/row_reader.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {

std::wstring name_key(std::string_view name) {
  std::wstring key;
  for (name = trimmed(name); !name.empty();) {
    const auto [code, size] = first_character(name);
    if (size == 0) {
      key += static_cast<wchar_t>(0xDC00 | (name[0] & 0xFF));  // a surrogate equals no character
    } else if (code > ' ' && code != '_' && code != '-' && code != 0xA0) {
      key += static_cast<wchar_t>(utf8proc_toupper(code));
    } else if (!key.ends_with(L' ')) {
      key += L' ';
    }
    name.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return key;
}

std::string_view uncommented(std::string_view name) {
  return name.size() > 1 && name.starts_with('#') ? trimmed(name.substr(1)) : name;
}

void ColumnNames::push_back(std::string name) {
  by_name_[name].push_back(names_.size());
  by_key_[name_key(name)].push_back(names_.size());
  names_.push_back(std::move(name));
}

std::vector<std::size_t> ColumnNames::matches(const std::string& name) const {
  if (const auto* same = exactly(name)) return *same;
  const std::wstring key = name_key(name);
  if (const auto alike = by_key_.find(key); alike != by_key_.end()) return alike->second;
  if (!names_.empty() && name_key(uncommented(names_[0])) == key) return {0};
  if (const auto* guarded = exactly('\'' + name)) return *guarded;  // as `csv_cell` writes "=a"
  return {};
}

const std::vector<std::size_t>* ColumnNames::exactly(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? &found->second : nullptr;
}

}  // namespace ember::detail
