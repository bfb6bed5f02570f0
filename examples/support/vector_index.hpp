#pragma once

#include <ember.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace example {

/// The vectors of texts, kept in a file so that a later run computes only those of new ones.
class VectorIndex {
 public:
  using Tokens = std::vector<std::int64_t>;
  using Embed = ember::FunctionRef<ember::Variable(const std::vector<Tokens>&)>;

  /// Reads the file if it is there, and refuses one that is no index. With "", it keeps nothing.
  explicit VectorIndex(std::string path);

  /// A row for each text. `embed` gets the distinct ones that the file lacks, or all if another
  /// `model` made it, and gives their vectors on the CPU. The file then holds just these texts.
  [[nodiscard]] ember::Variable vectors_of(const std::vector<Tokens>& texts,
                                           const std::string& model, Embed embed) &&;

 private:
  std::string path_;
  std::string model_;
  std::vector<std::int64_t> keys_;  ///< the hash of each row's tokens
  ember::Variable vectors_;
};

}  // namespace example
