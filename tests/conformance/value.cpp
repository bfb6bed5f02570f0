#include "tests/conformance/value.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>

namespace conformance {
namespace {

std::string read_file(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw Failure("the file cannot be opened");
  std::string contents;
  std::array<char, 1 << 16> block{};
  for (int size = 0; (size = gzread(file.get(), block.data(), block.size())) > 0;) {
    contents.append(block.data(), static_cast<std::size_t>(size));
  }
  int status = Z_OK;
  const char* reason = gzerror(file.get(), &status);
  if (status != Z_OK) throw Failure(reason);
  return contents;
}

Value from_json(const nlohmann::json& json, const std::string& key) {
  Value value;
  value.key = key;
  if (json.is_structured()) {
    value.kind = json.is_array() ? Value::Kind::list : Value::Kind::object;
    for (const auto& item : json.items()) {
      if (!item.value().is_null()) value.items.push_back(from_json(item.value(), item.key()));
    }
  } else if (json.is_boolean()) {
    value.scalar = json.get<bool>();
  } else if (json.is_number_integer()) {
    value.scalar = json.get<std::int64_t>();
  } else if (json.is_number()) {
    value.scalar = json.get<double>();
  } else if (const auto text = json.get<std::string>();
             text == "nan" || text == "inf" || text == "-inf") {
    value.scalar = std::stod(text);
  } else {
    value.kind = Value::Kind::text;
    value.string = text;
  }
  return value;
}

}  // namespace

const Value* Value::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Value::key);
  return found == items.end() ? nullptr : &*found;
}

const Value& Value::operator[](std::string_view name) const {
  const Value* found = find(name);
  if (found == nullptr) throw Failure(key + " has no " + std::string(name));
  return *found;
}

ember::Scalar Value::number() const {
  if (kind != Kind::number) throw Failure(key + " is not a number");
  return scalar;
}

std::int64_t Value::integer() const {
  if (ember::is_floating(number().dtype())) throw Failure(key + " is not an integer");
  return scalar.to<std::int64_t>();
}

const std::string& Value::text() const {
  if (kind != Kind::text) throw Failure(key + " is not a string");
  return string;
}

std::vector<std::int64_t> Value::integers() const {
  if (kind != Kind::list) return {integer()};
  std::vector<std::int64_t> list(items.size());
  std::ranges::transform(items, list.begin(), &Value::integer);
  return list;
}

std::vector<Value> read_cases(const std::string& path) {
  std::istringstream lines(read_file(path));
  std::vector<Value> cases;
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) cases.push_back(from_json(nlohmann::json::parse(line), "the case"));
  }
  if (cases.empty()) throw Failure("the file holds no cases");
  return cases;
}

}  // namespace conformance
