#pragma once

// Descriptors of the kernels that carry the sparse path. Every tensor here is contiguous, and
// int64 unless it says otherwise.

#include <cstdint>
#include <optional>
#include <utility>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// What indices must satisfy.
struct IndexRule {
  std::int64_t low = 0;
  std::int64_t high = 0;                    ///< excluded
  std::optional<std::int64_t> exempt = {};  ///< a value that is allowed anyway
  bool ascending = false;                   ///< none may be below the one before it
};

struct IndexCheck {
  Tensor indices;
  IndexRule rule;
};

struct BadIndex {
  std::int64_t position;
  std::int64_t value;
};

/// Entries grouped by equal keys, in ascending order of the keys.
struct Groups {
  Tensor keys;     ///< [key dimensions, groups]
  Tensor offsets;  ///< [groups]: where each group starts in `order`
  Tensor order;    ///< [entries kept]: their original positions
};

/// A `skip` that no index equals.
inline constexpr std::int64_t skip_nothing = -1;

/// A reduction of a table's rows by segment. Segment s takes the slots from `offsets[s]` up to the
/// next offset, or for the last up to `slots`. Slot j holds entry `order[j]`, and entry e stands
/// for row `rows[e]` times `weights[e]`. Each of the three may be undefined, and is then the
/// identity. An empty segment gives zeros.
struct GatherReduce {
  enum class Kind : std::uint8_t { sum, mean, max };

  Kind kind = Kind::sum;
  Tensor offsets = {};  ///< undefined: one slot per segment
  std::int64_t slots = 0;
  Tensor order = {};
  Tensor rows = {};
  Tensor weights = {};               ///< in the dtype of `out`
  std::int64_t skip = skip_nothing;  ///< entries of this row do not count

  /// Optional: contiguous rows that follow the table's own, which saves joining two tables.
  Tensor more_rows = {};
  /// Optional, for sum and mean, shaped as the table: an entry adds only those elements of its row
  /// where this holds the entry's number. It routes the gradient of a max.
  Tensor only_where = {};
  /// Optional result [segments]: the number of entries that counted.
  Tensor counts = {};
  /// Optional result of max, shaped as `out`: the entry that won, or -1. NaN wins, and of equal
  /// values the first.
  Tensor winners = {};
  /// Optional, float32 [rows, 1, 2]: the table is a `QuantizedMatrix` with one group in each row,
  /// and `out` is float32. It excludes `more_rows`.
  Tensor scale_offset = {};
};

/// One table's part in `Backend::gather_reduce_all`. The rows of `out` may have gaps between them.
struct GatherTask {
  GatherReduce plan;
  Tensor table;
  Tensor out;
};

/// Rows whose norm of this `order` is above `limit` are scaled by `limit / (norm + 1e-7)`.
struct MaxNorm {
  double limit;
  double order;
  std::int64_t skip = skip_nothing;  ///< an id whose row is left alone
};

/// Some distinct rows of a table.
struct TableRows {
  Tensor ids;
  Tensor values;  ///< in the table's dtype
};

/// What a table's gradient is made from. Entry e adds a row of `upstream` to row `ids[e]`.
struct DeferredGradient {
  std::int64_t rows = 0;  ///< of the table
  Tensor ids;
  std::int64_t skip = skip_nothing;  ///< an id whose entries do not count; it may be `rows`
  Tensor upstream;                   ///< floats [bags, width], with any strides
  /// Where each bag starts among the entries. Undefined: each entry has a row of its own.
  Tensor offsets = {};
  Tensor counts = {};         ///< optional: divides each bag's row, for a mean
  Tensor weights = {};        ///< optional, in the dtype of `upstream`: scales each entry
  Tensor winners = {};        ///< optional: see `GatherReduce::only_where`
  bool by_frequency = false;  ///< an id gets the mean of its entries
  /// The result of `reduce_by_id`: `upstream` is contiguous, and the ids ascend and are distinct,
  /// but for padding at the end, which has the id `rows` and holds zeros.
  bool is_reduced = false;

  [[nodiscard]] Shape shape() const { return {rows, upstream.size(1)}; }
  [[nodiscard]] static DeferredGradient reduced(std::int64_t rows, Tensor ids, Tensor values) {
    return {.rows = rows,
            .ids = std::move(ids),
            .skip = rows,
            .upstream = std::move(values),
            .is_reduced = true};
  }
};

}  // namespace ember::detail
