#pragma once

#include <cstdint>
#include <string>

#include "gpt.hpp"
#include "tokenizer.hpp"

namespace example {

/// How the next token is chosen.
struct Sampling {
  std::int64_t tokens = 0;  ///< the most that are generated
  double temperature = 0;   ///< 0 always takes the likeliest
  std::int64_t top_k = 40;  ///< how many of the likeliest are drawn from
  ember::Generator* generator = nullptr;
};

/// A network and its tokenizer.
struct LanguageModel {
  Tokenizer tokenizer;
  Gpt network;

  /// From a folder in the form of `openai-community/gpt2`.
  [[nodiscard]] static LanguageModel load(const std::string& folder);
  /// Into such a folder, which transformers reads too.
  void save(const std::string& folder) const;

  /// Continues the prompt, up to the end of a document, and calls `emit` with each new token.
  void generate(Ids prompt, const Sampling& sampling,
                ember::FunctionRef<void(std::int64_t)> emit) const;
};

/// The published files hold the blocks' matrices as [in, out], and `nn::Linear` as [out, in]. This
/// goes either way.
[[nodiscard]] ember::StateDict with_matrices_transposed(ember::StateDict weights);

}  // namespace example
