#pragma once

// The model.safetensors.index.json of a sharded model.

#include <map>
#include <optional>
#include <string>

#include "framework/io/detail/file.hpp"

namespace ember::detail {

/// For each key, the path of its shard from the index's folder, which it does not leave.
using WeightMap = std::map<std::string, std::string>;

/// Nothing, if the file does not start as a JSON object does.
[[nodiscard]] std::optional<WeightMap> read_weight_map(const InputFile& file);

}  // namespace ember::detail
