#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "examples/models/tokenizer.hpp"
#include "spec.hpp"
#include "vocabulary.hpp"

namespace example::tokenization {

/// Turns a word into tokens of its vocabulary.
class Model {
 public:
  explicit Model(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}
  virtual ~Model() = default;

  /// Appends the word's ids.
  virtual void encode(std::string_view word, Ids& ids) const = 0;
  [[nodiscard]] const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  Vocabulary vocabulary_;
};

/// From the "model" of tokenizer.json.
[[nodiscard]] std::unique_ptr<Model> read_bpe(const Spec& spec);
[[nodiscard]] std::unique_ptr<Model> read_word_piece(const Spec& spec);

/// From vocab.json, and the text and the path of merges.txt.
[[nodiscard]] std::unique_ptr<Model> read_bpe(const Spec& ids, std::string_view merges,
                                              const std::string& path);

}  // namespace example::tokenization
