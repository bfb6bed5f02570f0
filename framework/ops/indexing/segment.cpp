#include "framework/ops/segment.hpp"

#include <limits>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/pad.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

constexpr const char* segment_reduce_name = "segment_reduce";

std::optional<BadIndex> first_against(const Variable& numbers, const IndexRule& rule) {
  const Tensor flat = reshaped(contiguous(value_of(numbers).tensor), {numbers.numel()});
  return backend_for(flat).find_bad_index(flat, rule);
}

/// The bounds of the segments within each line of the data: int64 [lines, segments + 1].
Variable segment_bounds(const Variable& data, int axis, const SegmentReduceOptions& options) {
  const bool by_lengths = options.lengths.defined();
  if (by_lengths == options.offsets.defined()) {
    fail("segment_reduce: expected either lengths or offsets, but got {}",
         by_lengths ? "both" : "neither");
  }
  const char* const argument = by_lengths ? "lengths" : "offsets";
  const Variable& given = by_lengths ? options.lengths : options.offsets;
  const Variable flat = flat_indices(segment_reduce_name, argument, given);
  check_same_device(segment_reduce_name, value_of(data).tensor, value_of(flat).tensor);
  const Shape lines = data.shape().slice(0, axis);
  if (given.dim() != axis + 1 || given.shape().slice(0, axis) != lines) {
    fail("segment_reduce: {} must have the extents {} and then one for the segments, but have {}",
         argument, lines, given.shape());
  }
  const std::int64_t extent = data.size(axis);
  if (const auto bad = first_against(flat, {.high = extent + 1})) {
    fail("segment_reduce: {} must be from 0 to the extent {}, but hold {} at position {}", argument,
         extent, bad->value, bad->position);
  }
  Variable bounds = reshape(flat, {lines.numel(), given.size(-1)});
  if (!by_lengths) {
    if (given.size(-1) == 0) fail("segment_reduce: offsets must hold at least the last end");
    return bounds;
  }
  bounds = pad(cumsum(bounds, 1), {1, 0});
  const IndexRule total{.low = options.unsafe ? 0 : extent, .high = extent + 1};
  if (const auto bad = first_against(select(bounds, 1, -1), total))
    fail("segment_reduce: lengths must add up to the extent {}, but give {}", extent, bad->value);
  return bounds;
}

/// The segment of each slice, counted through all lines. Each line has two more segments, for what
/// lies before its first bound and after its last.
Variable segment_of_each(const Variable& bounds, std::int64_t extent) {
  const std::int64_t lines = bounds.size(0);
  const TensorOptions there{DType::int64, bounds.device()};
  const Variable starts =
      flatten(pad(bounds, {1, 0}) + unsqueeze(arange(lines, there) * extent, 1)).contiguous();
  if (const auto bad = first_against(starts, {.high = INT64_MAX, .ascending = true})) {
    fail("segment_reduce: offsets must not decrease, but do at position {} of their last dimension",
         bad->position % (bounds.size(1) + 1) - 1);
  }
  Variable ids = empty(Shape{lines * extent}, there);
  backend_for(ids.device()).segment_ids(value_of(starts).tensor, value_of(ids).tensor);
  return ids;
}

/// A mean is a sum at first.
std::pair<ScatterReduction, double> reduction_and_identity(SegmentReduction reduce) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  switch (reduce) {
    case SegmentReduction::max: return {ScatterReduction::amax, -infinity};
    case SegmentReduction::min: return {ScatterReduction::amin, infinity};
    case SegmentReduction::prod: return {ScatterReduction::prod, 1};
    default: return {ScatterReduction::sum, 0};
  }
}

}  // namespace

Variable segment_reduce(const Variable& data, SegmentReduction reduce,
                        const SegmentReduceOptions& options) {
  const ProfileOperation profiled(segment_reduce_name);
  Shape shape = dense(segment_reduce_name, data).shape();
  if (!is_floating(data.dtype()) || shape.empty()) {
    fail("segment_reduce: the data must be floats with a dimension, but are {} of shape {}",
         data.dtype(), shape);
  }
  const int axis = wrap_dim(segment_reduce_name, options.axis, shape);
  const Variable bounds = segment_bounds(data, axis, options);
  const Variable ids = segment_of_each(bounds, shape[axis]);
  const std::int64_t lines = bounds.size(0);
  const std::int64_t width = shape.slice(axis + 1, shape.size()).numel();
  const std::int64_t segments = shape[axis] = bounds.size(1) - 1;

  const DType wide = widened(data.dtype());
  const auto [kind, identity] = reduction_and_identity(reduce);
  const Scalar initial = options.initial.value_or(identity);
  const bool is_extreme = reduce == SegmentReduction::max || reduce == SegmentReduction::min;
  const Shape table{lines * (segments + 2), width};
  const Variable start = expand(full({}, initial, {wide, data.device()}), table);
  Variable result = IndexedElements::slices(table, 0, ids)
                        .reduced(segment_reduce_name, start,
                                 reshape(data.to(wide), {ids.numel(), width}), kind, !is_extreme);
  result = narrow(reshape(result, {lines, segments + 2, width}), 1, 1, segments);

  // As in PyTorch, `initial` takes no share of the gradient of an element that equals it.
  if (is_extreme && options.initial) {
    result = where(reduce == SegmentReduction::max ? result < initial : result > initial, initial,
                   result);
  }
  if (reduce == SegmentReduction::mean) {
    const Variable lengths = unsqueeze(slice(bounds, 1, 1) - slice(bounds, 1, 0, -1), 2);
    result = result / maximum(lengths, 1);
    if (!options.initial)
      result = masked_fill(result, lengths == 0, std::numeric_limits<double>::quiet_NaN());
  }
  return reshape(result.to(data.dtype()).contiguous(), shape);
}

}  // namespace ember
