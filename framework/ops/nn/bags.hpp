#pragma once

// Bags of any number of tables, checked and reduced together.

#include <span>
#include <vector>

#include "framework/ops/embedding.hpp"
#include "framework/ops/nn/lookup.hpp"

namespace ember::detail {

/// The arguments for one table. Errors start with `operation`.
struct BagLookup {
  const char* operation;
  Lookup table;
  Variable weight;
  Variable ids;
  Variable offsets;
  EmbeddingBagOptions options;
  bool keeps_winners = false;
  /// For a maximum that is recorded, or `keeps_winners`: see `GatherReduce::winners`.
  Variable winners = {};

  [[nodiscard]] std::int64_t bags() const { return offsets.numel(); }
  [[nodiscard]] const Variable& scales() const { return options.per_sample_weights; }
};

/// Checks the arguments of tables on one device, waiting for it once. Afterwards `ids` and the
/// weights are flat, and `offsets` holds the start of each bag.
void check_bags(std::span<BagLookup> lookups);

enum class Pooled : bool {
  side_by_side,    ///< [bags, all widths]
  table_by_table,  ///< flat: each table's [bags, width] after that of the one before
};

/// Reduces the bags of checked tables of one dtype, and records that as `name`.
[[nodiscard]] Variable pool_bags(const char* name, std::span<BagLookup> lookups, Pooled layout);

}  // namespace ember::detail
