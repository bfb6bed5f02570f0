#include "framework/io/numpy/npy_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

/// Reads the few kinds of Python literal that a header holds.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  /// Moves past `token`, if that comes next.
  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse(in_quotes(token));
  }
  void expect_end() {
    skip_spaces();
    if (!rest_.empty()) refuse("its end");
  }

  /// Calls `item` for each one in a list, which may end with a comma.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view quote = take("'") ? "'" : (take("\"") ? "\"" : "");
    const std::size_t end = rest_.find(quote);
    if (quote.empty() || end == std::string_view::npos) refuse("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) refuse("True or False");
    return false;
  }

  std::int64_t extent() {
    skip_spaces();
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (error != std::errc() || number < 0) refuse("an extent from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.begin());
    take("L");  // as Python 2 wrote them
    return number;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  [[noreturn]] void refuse(std::string_view expected) const {
    fail("its header is malformed: expected {}, but found {}", expected,
         rest_.empty() ? "its end" : in_quotes(rest_.substr(0, 20)));
  }

  std::string_view rest_;
};

void read_descr(Cursor& cursor, NpyHeader& header) {
  if (cursor.take("["))
    throw Unsupported("it holds a structured array; save each field as an array of its own");
  const std::string_view descr = cursor.string();
  std::string_view name = descr;
  if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
  if (name.starts_with('O'))
    throw Unsupported(
        "it holds pickled Python objects, which only Python can read; save arrays of numbers");
  const auto type = std::ranges::find(stored_types(), name, &StoredType::numpy_name);
  if (name.empty() || type == stored_types().end()) throw Unsupported::dtype(descr);
  header.type = &*type;
  header.order = descr.starts_with('>') ? std::endian::big : std::endian::little;
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  Cursor cursor(text);
  std::set<std::string_view> awaited = {"descr", "fortran_order", "shape"};
  cursor.list("{", "}", [&] {
    const std::string_view key = cursor.string();
    if (awaited.erase(key) == 0)
      fail("its header has the unknown or repeated key {}", in_quotes(key));
    cursor.expect(":");
    if (key == "descr") read_descr(cursor, header);
    if (key == "fortran_order") header.fortran_order = cursor.boolean();
    if (key == "shape") cursor.list("(", ")", [&] { header.shape.push_back(cursor.extent()); });
  });
  cursor.expect_end();
  if (!awaited.empty()) fail("its header has no {}", *awaited.begin());
  return header;
}

std::string to_python(const NpyHeader& header) {
  const std::string extents =
      fmt::format("{}{}", fmt::join(header.shape, ", "), header.shape.size() == 1 ? "," : "");
  return fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': ({}), }}",
                     header.type->size == 1 ? '|' : '<', header.type->numpy_name,
                     header.fortran_order ? "True" : "False", extents);
}

}  // namespace ember::detail
