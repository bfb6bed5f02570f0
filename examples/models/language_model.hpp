#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "decoder.hpp"
#include "llama_folder.hpp"
#include "tokenizer.hpp"

namespace example {

/// How the next token is chosen.
struct Sampling {
  std::int64_t tokens = 0;  ///< the most that are generated
  double temperature = 0;   ///< 0 always takes the likeliest
  std::int64_t top_k = 40;  ///< how many of the likeliest are drawn from
  ember::Generator* generator = nullptr;
  Ids stops = {};  ///< tokens that end the text, beside the model's own
};

/// The options of `LanguageModel::load`.
struct WeightFormat {
  ember::DType dtype = ember::DType::float32;
  bool quantized = false;  ///< a Llama's matrices in 8 bits; all else has the dtype
};

/// What a model has read. A later prompt that starts with the same tokens costs only the rest.
struct PromptCache {
  Ids ids;
  Decoder::Cache layers;
};

/// What a model wrote.
struct Generated {
  Ids ids;  ///< without the token that ended it
  std::string text;
  bool is_finished = false;      ///< it ended by itself
  std::int64_t tokens_read = 0;  ///< those of the prompt that were not in the cache
  double tokens_per_second = 0;  ///< after the first, which waits for the prompt
};

/// Takes a text piece by piece, each of whole characters.
using TextSink = ember::FunctionRef<void(std::string_view)>;

/// A network and its tokenizer.
struct LanguageModel {
  Tokenizer tokenizer;
  std::unique_ptr<Decoder> network;
  LlamaSettings settings = {};  ///< empty for GPT-2

  /// From the folder of a GPT-2, or of a model of the Llama family.
  [[nodiscard]] static LanguageModel load(const std::string& folder,
                                          const WeightFormat& format = {});
  /// Into such a folder, which transformers reads too.
  void save(const std::string& folder) const;

  /// Continues the prompt up to the end of a document, and gives `print` the text as it comes.
  Generated generate(Ids prompt, const Sampling& sampling, TextSink print,
                     PromptCache* cache = nullptr) const;
};

}  // namespace example
