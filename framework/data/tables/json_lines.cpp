#include "framework/data/tables/json_lines.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "framework/core/fail.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {
namespace {

/// Collects the fields of a flat object from the parser's events.
struct FlatObject final : nlohmann::json::json_sax_t {
  JsonFields fields;
  bool is_open = false;
  std::string fault;

  bool refuse() {
    fault = fields.empty() ? "expected a JSON object"
                           : "expected a flat JSON object, but " + in_quotes(fields.back().first) +
                                 " holds a list or an object";
    return false;
  }
  bool value(std::string text) {
    if (!is_open) return refuse();
    fields.back().second = std::move(text);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    return !std::exchange(is_open, true) || refuse();
  }
  bool key(string_t& name) override {
    fields.emplace_back(name, "");
    return true;
  }
  bool null() override { return value(""); }
  bool boolean(bool truth) override { return value(truth ? "true" : "false"); }
  bool number_integer(number_integer_t number) override { return value(std::to_string(number)); }
  bool number_unsigned(number_unsigned_t number) override { return value(std::to_string(number)); }
  bool number_float(number_float_t /*number*/, const string_t& spelling) override {
    std::string text = spelling;
    std::ranges::replace(text, ',', '.');  // the parser writes the locale's decimal mark
    return value(std::move(text));
  }
  bool string(string_t& text) override { return value(text); }
  bool end_object() override { return true; }
  bool binary(binary_t& /*bytes*/) override { return refuse(); }
  bool start_array(std::size_t /*size*/) override { return refuse(); }
  bool end_array() override { return refuse(); }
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
