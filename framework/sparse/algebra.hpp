#pragma once

// The algebra of sparse tensors, without gradients. Shapes, dtypes and devices of operands agree.
// A result may share its pattern or values with an operand.

#include <span>

#include "framework/backend/plans/rows.hpp"
#include "framework/sparse/sparse_tensor.hpp"

namespace ember::detail {

/// The group of each entry, in the entries' original order. None may have been skipped.
[[nodiscard]] Tensor group_of_each(const Groups& groups);

/// One entry per group: the sum of its rows of `table`. `entries` may say which rows those are.
[[nodiscard]] SparseTensor summed_by_group(const Groups& groups, const Shape& shape,
                                           const Tensor& table, GatherReduce entries = {});

/// Sorted by index, with repeats added up.
[[nodiscard]] SparseTensor coalesced(const SparseTensor& tensor);
/// The pattern of `coalesced`.
[[nodiscard]] Ref<Pattern> distinct(const Ref<Pattern>& pattern);

/// The same tensor with more of its dimensions sparse: each block becomes several entries.
[[nodiscard]] SparseTensor split_finer(const SparseTensor& tensor, int sparse_dim);
[[nodiscard]] Ref<Pattern> split_finer(const Ref<Pattern>& pattern, int sparse_dim);

/// The pattern under a shape that its own broadcasts to. New dimensions are sparse, and each entry
/// becomes a run of entries, one for each place along the sparse dimensions that grow.
[[nodiscard]] Ref<Pattern> broadcast(const Ref<Pattern>& pattern, const Shape& shape);

/// For each of the first `count` rows of a coalesced pattern, how many entries lie in earlier rows.
[[nodiscard]] Tensor row_starts(const Pattern& pattern, std::int64_t count);

/// The sum of any two splits. A zero-filled operand takes the other's; otherwise the result has the
/// larger `sparse_dim` and is coalesced, so that repeated sums never outgrow the dense equal.
[[nodiscard]] SparseTensor sum_of(const SparseTensor& a, const SparseTensor& b);
/// Coalesces each term alone and adds them in order, in time that follows their total size.
[[nodiscard]] SparseTensor sum_of(const SparseTensor& first, std::span<const SparseTensor> more);

/// Adds to a dense tensor in place. Where that is contiguous, the cost follows what is stored.
void add_into(const Tensor& dense, const SparseTensor& tensor);
[[nodiscard]] Tensor densified(const SparseTensor& tensor);

/// What a tensor holds at each entry of a pattern, shaped as that pattern's values.
[[nodiscard]] Tensor sampled(const Tensor& dense, const Pattern& pattern);
[[nodiscard]] Tensor sampled(const SparseTensor& tensor, const Ref<Pattern>& pattern);

}  // namespace ember::detail
