#include "vector_index.hpp"

#include <cstdio>
#include <filesystem>
#include <span>
#include <unordered_map>
#include <utility>

namespace example {

using namespace ember;

VectorIndex::VectorIndex(std::string path) : path_(std::move(path)) {
  if (path_.empty() || !std::filesystem::exists(path_)) return;
  try {
    const io::SafetensorsFile file(path_);
    if (!file.metadata().contains("model")) throw Error("it names no model");
    model_ = file.metadata().at("model");
    keys_ = file.load("keys").to_vector<std::int64_t>();
    vectors_ = file.load("vectors");
    if (vectors_.dim() != 2 || vectors_.size(0) != std::ssize(keys_))
      throw Error("its keys do not match its vectors");
  } catch (const Error& error) {
    throw Error(path_ + " is no index, and stays as it is: " + error.what());
  }
}

Variable VectorIndex::vectors_of(const std::vector<Tokens>& texts, const std::string& model,
                                 Embed embed) && {
  if (vectors_.defined() && model != model_) {
    std::fprintf(stderr, "%s is from another model, and is made anew\n", path_.c_str());
    keys_.clear();
  }
  std::unordered_map<std::int64_t, std::int64_t> row_of;
  for (std::int64_t row = 0; row < std::ssize(keys_); ++row) row_of[keys_[row]] = row;

  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> rows;
  std::vector<Tokens> lacking;
  for (const Tokens& text : texts) {
    const auto bytes = std::as_bytes(std::span(text));
    keys.push_back(
        data::hash_id({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, INT64_MAX));
    const auto [entry, is_new] =
        row_of.try_emplace(keys.back(), std::ssize(keys_) + std::ssize(lacking));
    if (is_new) lacking.push_back(text);
    rows.push_back(entry->second);
  }
  if (keys == keys_) return std::move(vectors_);

  if (!lacking.empty())
    vectors_ = keys_.empty() ? embed(lacking) : cat({vectors_, embed(lacking)}, 0);
  const Variable vectors = std::exchange(vectors_, {})[from_values(rows)];
  if (!path_.empty()) {
    io::save_safetensors({{"keys", from_values(keys)}, {"vectors", vectors}}, path_,
                         {.metadata = {{"model", model}}});
  }
  return vectors;
}

}  // namespace example
