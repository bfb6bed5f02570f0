#pragma once

// The Llama family in a folder like that of `HuggingFaceTB/SmolLM2-135M-Instruct`.

#include <cstdint>
#include <string>
#include <vector>

#include "llama.hpp"

namespace example {

/// What a folder says beside its weights, which a saved model repeats.
struct LlamaSettings {
  std::string config;               ///< as JSON
  std::string generation_config;    ///< as JSON
  std::vector<std::int64_t> stops;  ///< the tokens that end a text
};

/// An option in config.json that would change the results, and is not supported, is refused by
/// name.
[[nodiscard]] Llama read_llama(const std::string& folder, ember::DType dtype, bool quantized);
[[nodiscard]] LlamaSettings read_llama_settings(const std::string& folder);

/// Writes the settings and the weights, which must not be quantized.
void write_llama(const Llama& network, const LlamaSettings& settings, const std::string& folder);

}  // namespace example
