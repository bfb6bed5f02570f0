#include "framework/io/safetensors/index.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace ember::detail {
namespace {

constexpr std::int64_t most_index_bytes = 50'000'000;

bool starts_as_json_object(const InputFile& file) {
  const std::string start = file.bytes(0, std::min<std::int64_t>(file.size(), 512), "its start");
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return first != std::string::npos && start[first] == '{';
}

nlohmann::json parse_index(const std::string& text) try {
  return nlohmann::json::parse(text);
} catch (const nlohmann::json::parse_error& error) {
  fail("it is not valid JSON at byte {}", error.byte);
} catch (const nlohmann::json::out_of_range&) {
  fail("it is not valid JSON: a number is too large");
}

/// Only the name is judged. Links are followed, since Hugging Face's cache is made of them.
std::string shard_path(const std::string& key, const nlohmann::json& name) {
  if (!name.is_string())
    fail("{} has a JSON {} in place of its shard's name", in_quotes(key), name.type_name());
  const auto& text = name.get_ref<const std::string&>();
  const std::filesystem::path path(text);
  if (text.empty() || text.find('\0') != std::string::npos || path.is_absolute() ||
      std::ranges::any_of(path, [](const auto& step) { return step == ".."; })) {
    fail("{} is in the shard {}, but shards must lie in the index's folder", in_quotes(key),
         in_quotes(text));
  }
  return path.lexically_normal();
}

}  // namespace

std::optional<WeightMap> read_weight_map(const InputFile& file) {
  if (!starts_as_json_object(file)) return {};
  if (file.size() > most_index_bytes)
    fail("it is JSON of {} bytes, but the limit for an index is {}", file.size(), most_index_bytes);
  const nlohmann::json index = parse_index(file.bytes(0, file.size(), "the index"));
  const auto listed = index.find("weight_map");
  if (listed == index.end() || !listed->is_object())
    fail("it is JSON, but no index of safetensors files: it has no object \"weight_map\"");
  WeightMap shards;
  for (const auto& entry : listed->items())
    shards.emplace(entry.key(), shard_path(entry.key(), entry.value()));
  return shards;
}

}  // namespace ember::detail
