#pragma once

#include <ember.hpp>

#include <string>

#include "schema.hpp"

namespace example::click_log {

/// The dense part: an MLP on the pooled rows, the sum of their pairwise products, and the numbers.
struct Head : ember::nn::Module {
  explicit Head(const Schema& schema);

  /// Takes the mean and the deviation of each numeric column from these rows.
  void standardize_like(const ember::Variable& numbers) const;
  /// The logit of a click.
  [[nodiscard]] ember::Variable operator()(const ember::Variable& pooled,
                                           const ember::Variable& numbers) const;

  std::int64_t width;
  ember::Variable& centres;
  ember::Variable& scales;
  ember::nn::Sequential& mlp;
};

/// The tables in 8 bits, for serving.
class QuantizedTables : public ember::nn::ModuleList<ember::nn::QuantizedEmbeddingBag> {
 public:
  /// Zeros, to load a state into.
  explicit QuantizedTables(const Schema& schema);
  /// From the part "tables" of a checkpoint, with one table in floats at a time.
  QuantizedTables(const Schema& schema, const std::string& path);

  [[nodiscard]] ember::Variable operator()(const ember::Variables& ids,
                                           const ember::Variables& offsets) const;
};

}  // namespace example::click_log
