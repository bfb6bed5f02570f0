#include "framework/data/tables/json_lines.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "framework/core/fail.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {
namespace {

/// Collects the fields of an object from the parser's events.
struct FlatObject final : nlohmann::json::json_sax_t {
  JsonFields fields;
  std::size_t depth = 0;  // beyond 1, within a value that is kept as its JSON text
  std::string fault;

  bool refuse() {
    fault = "expected a JSON object";
    return false;
  }
  bool value(const std::string& text) {
    if (depth == 0) return refuse();
    std::string& cell = fields.back().second;
    if (depth > 1 && !cell.ends_with('[') && !cell.ends_with('{') && !cell.ends_with(':'))
      cell += ',';
    cell += text;
    return true;
  }
  bool open(char bracket) {
    const bool is_fine = (depth == 0 && bracket == '{') || value({bracket});
    ++depth;
    return is_fine;
  }
  bool close(char bracket) {
    if (--depth > 0) fields.back().second += bracket;
    return true;
  }

  bool start_object(std::size_t /*size*/) override { return open('{'); }
  bool key(string_t& name) override {
    if (depth > 1) return value(nlohmann::json(name).dump() + ':');
    fields.emplace_back(name, "");
    return true;
  }
  bool null() override { return value(depth > 1 ? "null" : ""); }
  bool boolean(bool truth) override { return value(truth ? "true" : "false"); }
  bool number_integer(number_integer_t number) override { return value(std::to_string(number)); }
  bool number_unsigned(number_unsigned_t number) override { return value(std::to_string(number)); }
  bool number_float(number_float_t /*number*/, const string_t& spelling) override {
    std::string text = spelling;
    std::ranges::replace(text, ',', '.');  // the parser writes the locale's decimal mark
    return value(text);
  }
  bool string(string_t& text) override {
    return depth > 1 ? value(nlohmann::json(text).dump()) : value(text);
  }
  bool end_object() override { return close('}'); }
  bool binary(binary_t& /*bytes*/) override { return refuse(); }
  bool start_array(std::size_t /*size*/) override { return open('['); }
  bool end_array() override { return close(']'); }
  bool parse_error(std::size_t position, const std::string& token,
                   const nlohmann::json::exception& /*error*/) override {
    fault = fmt::format("this is not valid JSON at byte {}, after {}", position, in_quotes(token));
    return false;
  }
};

}  // namespace

bool starts_as_json_lines(std::string_view text, const std::string& source) {
  text = trimmed(text);
  const bool is_list = text.starts_with('[');
  if (!(is_list ? trimmed(text.substr(1)) : text).starts_with('{')) return false;
  const std::string_view line = trimmed(text.substr(0, text.find('\n')));
  // A first line that is broken within should get the same error as any other.
  if (!is_list && line.starts_with("{\"") && line.ends_with('}')) return true;
  if (!is_list && nlohmann::json::accept(line)) return true;
  if (nlohmann::json::accept(text)) {
    fail("{} is one JSON document, but a table needs JSON Lines: an object on each line", source);
  }
  return false;
}

JsonFields json_fields(const TextRow& line, const std::string& source) {
  FlatObject object;
  if (!nlohmann::json::sax_parse(line.text, &object))
    fail("{}, line {}: {}", source, line.line, object.fault);
  return std::move(object.fields);
}

void place_fields(JsonFields fields, const ColumnNames& columns, const std::string& source,
                  TextRow& row) {
  row.cells.clear();
  for (auto& [key, value] : fields) {
    const std::vector<std::size_t>* named = columns.exactly(key);
    if (named == nullptr) continue;
    const std::size_t column = named->front();
    if (column >= row.width()) row.cells.resize(column + 1);
    if (row.cells[column].data() != nullptr)
      fail("{}, line {}: the key {} comes twice", source, row.line, in_quotes(key));
    row.cells[column] = row.unescaped.emplace_front(std::move(value));
  }
  row.extent = row.width();
}

}  // namespace ember::detail
