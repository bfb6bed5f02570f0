#pragma once

// A vector for each text, as sentence-transformers computes it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bert_folder.hpp"
#include "encoder_settings.hpp"
#include "tokenizer.hpp"

namespace example {

struct TokenizedText {
  Ids ids;
  bool truncated = false;
};

/// A BERT-family network, its tokenizer, and the pooling of its tokens' vectors.
struct Encoder {
  EncoderSettings settings;
  Tokenizer tokenizer;
  PretrainedBert model;

  /// From a folder in the form of `sentence-transformers/all-MiniLM-L6-v2`, or of a plain network.
  [[nodiscard]] static Encoder load(const std::string& folder);
  /// Into such a folder, which transformers and sentence-transformers read too.
  void save(const std::string& folder) const;

  /// With the model's special tokens, and cut to `settings.max_length`. It adds no prompt.
  [[nodiscard]] TokenizedText tokenize(std::string_view text) const;
  /// The texts' vectors [texts, `width()`], in float32 on the network's device, and on the tape.
  /// Texts of like length run together. `done` is told the size of each such batch.
  [[nodiscard]] ember::Variable operator()(
      const std::vector<Ids>& texts,
      ember::FunctionRef<void(std::int64_t)> done = [](std::int64_t) {}) const;
  /// The model's own measure between two sets of vectors, as [queries, texts]. More is nearer.
  [[nodiscard]] ember::Variable similarity(const ember::Variable& queries,
                                           const ember::Variable& texts) const;

  [[nodiscard]] std::int64_t width() const {
    return model.network.config().width * std::ssize(settings.pooling);
  }
};

}  // namespace example
