#pragma once

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `embedding`.
struct EmbeddingOptions {
  /// A row that gets no gradient; a negative one counts from the end.
  std::optional<std::int64_t> padding_idx = {};
  /// First scale down, in the table itself, each row looked up whose norm is above this.
  std::optional<double> max_norm = {};
  double norm_type = 2;  ///< the p of that norm
  /// Divide each row's gradient by how often the batch looks it up.
  bool scale_grad_by_freq = false;
  /// Give the table a sparse gradient: coalesced, with one row per distinct id.
  bool sparse = false;
};

/// How the rows of a bag become one.
enum class BagMode : std::uint8_t { sum, mean, max };

/// The options of `embedding_bag`. Those without a comment are as in `EmbeddingOptions`.
struct EmbeddingBagOptions {
  std::optional<double> max_norm = {};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  BagMode mode = BagMode::mean;
  bool sparse = false;
  /// Shaped as the ids. They scale the rows before the reduction, in every mode.
  Variable per_sample_weights = {};
  /// The offsets have one more element, the number of ids.
  bool include_last_offset = false;
  /// Ids that equal it are left out of their bags.
  std::optional<std::int64_t> padding_idx = {};
};

/// The rows of `weight` [rows, width] that the int64 or int32 `ids` name: [ids' shape..., width].
[[nodiscard]] Variable embedding(const Variable& ids, const Variable& weight,
                                 const EmbeddingOptions& options = {});

/// Reduces bags of rows without making the rows: [bags, width]. Either `ids` is 1-D, and bag i
/// starts at `offsets[i]`; or it is 2-D with one bag per row, and `offsets` is `{}`. An empty bag
/// gives zeros.
[[nodiscard]] Variable embedding_bag(const Variable& ids, const Variable& weight,
                                     const Variable& offsets = {},
                                     const EmbeddingBagOptions& options = {});

}  // namespace ember
