#include "parse_json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "examples/support/text.hpp"
#include "framework/core/error.hpp"

namespace example {
namespace {

bool nests_deeper(const nlohmann::json& value, int levels) {
  if (!value.is_structured()) return false;
  return levels == 0 || std::any_of(value.begin(), value.end(), [&](const nlohmann::json& inner) {
           return nests_deeper(inner, levels - 1);
         });
}

}  // namespace

nlohmann::json parse_json(std::string_view text, const std::string& path) {
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw ember::Error(path + ": it is no JSON: " + one_line(error.what(), 200));
  }
  if (nests_deeper(root, 32)) throw ember::Error(path + ": it nests too deeply");
  return root;
}

}  // namespace example
