#pragma once

// GPT-2 in a folder like that of `openai-community/gpt2`.

#include <cstdint>
#include <optional>
#include <string>

#include "gpt.hpp"

namespace example {

[[nodiscard]] Gpt read_gpt(const std::string& folder);

/// Writes config.json and the weights. `end_of_text` is the token between documents.
void write_gpt(const Gpt& network, std::optional<std::int64_t> end_of_text,
               const std::string& folder);

/// The published files hold the blocks' matrices as [in, out], and `nn::Linear` as [out, in]. This
/// goes either way.
[[nodiscard]] ember::StateDict with_matrices_transposed(ember::StateDict weights);

}  // namespace example
