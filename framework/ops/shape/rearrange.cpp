#include "framework/ops/rearrange.hpp"

#include <algorithm>

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

/// Copies block by block. Each shift is within its dimension's extent.
void copy_rolled(const Tensor& from, const Tensor& to, const Dims& shifts, int dim = 0) {
  while (dim < shifts.size() && shifts[dim] == 0) ++dim;
  if (dim == shifts.size()) return copy_into(from, to);
  const std::int64_t shift = shifts[dim];
  const std::int64_t rest = from.size(dim) - shift;
  copy_rolled(from.narrow(dim, 0, rest), to.narrow(dim, shift, rest), shifts, dim + 1);
  copy_rolled(from.narrow(dim, rest, shift), to.narrow(dim, 0, shift), shifts, dim + 1);
}

/// `shifts` has one number for each dimension.
Variable rolled(V x, const Dims& shifts) {
  const Tensor result = value_of(x).tensor.empty_like(x.dtype());
  copy_rolled(value_of(x).tensor, result, shifts);
  Dims back = shifts;
  for (int dim = 0; dim < x.dim(); ++dim)
    back[dim] = shifts[dim] == 0 ? 0 : x.size(dim) - shifts[dim];
  return record("roll", Variable(result), wrt(x, rolled, back));
}

enum class Triangle : bool { lower, upper };

/// The lower triangle holds the columns up to `row + edge`, and the upper one the others.
void copy_triangle(const Tensor& from, const Tensor& to, Triangle kept, std::int64_t edge) {
  const std::int64_t rows = from.size(-2);
  const std::int64_t columns = from.size(-1);
  const bool lower = kept == Triangle::lower;
  // Where floats can count the columns, the gradient of `clamp` does it in one pass with no mask.
  const bool needs_mask = !is_floating(from.dtype()) || rows + columns > (1 << 24);
  const TensorOptions there{needs_mask ? DType::int64 : widened(from.dtype()), from.device()};
  const Variable places = arange(0, columns, 1, there);
  const std::int64_t first = lower ? edge + 1 : edge;
  const Variable ends = unsqueeze(arange(first, first + rows, 1, there), 1);
  if (needs_mask) {
    where((lower ? lt : gt)(places, ends, {}), Variable(from), false, {.out = Variable(to)});
    return;
  }
  const MapInput end = value_of(ends).tensor;
  const MapInput inputs[] = {from, value_of(places).tensor, lower ? MapInput(-1) : end,
                             lower ? end : MapInput(columns)};
  backend_for(to).map(Map::clamp_backward, places.dtype(), inputs, to);
}

Variable triangle(const char* operation, V x, std::int64_t diagonal, Triangle kept) {
  const ProfileOperation profiled(operation);
  const Tensor& matrices = dense(operation, x);
  if (x.dim() < 2)
    fail("{}: expected at least 2 dimensions, but the shape is {}", operation, x.shape());
  if (x.numel() == 0) return x.clone();
  const Tensor result = matrices.empty_like(x.dtype());
  const bool lower = kept == Triangle::lower;
  copy_triangle(matrices, result, kept,
                std::clamp(diagonal, -x.size(-2), x.size(-1)) - (lower ? 0 : 1));
  return record(operation, Variable(result), wrt(x, lower ? &tril : &triu, diagonal));
}

/// `x`, or without `dim` its elements in row-major order, and the axis to repeat along.
std::pair<Variable, int> slices_to_repeat(V x, std::optional<std::int64_t> dim) {
  const Shape& shape = dense("repeat_interleave", x).shape();
  const int axis = dim ? wrap_dim("repeat_interleave", *dim, shape) : 0;
  return {dim && !shape.empty() ? x : flatten(x), axis};
}

void check_output_size(const RepeatInterleaveOptions& options, std::int64_t total) {
  if (options.output_size.value_or(total) != total) {
    fail("repeat_interleave: output_size is {}, but the repeats add up to {}",
         options.output_size.value_or(total), total);
  }
}

/// Each number i as often as the flat int64 `counts` say.
Variable repeated_positions(V counts) {
  const Tensor& given = value_of(counts).tensor;
  if (given.numel() == 0) return counts.clone();
  Backend& backend = backend_for(given);
  if (const auto bad = backend.find_bad_index(given, {.high = INT64_MAX / given.numel()})) {
    fail("repeat_interleave: the count {} at position {} is {}", bad->value, bad->position,
         bad->value < 0 ? "negative" : "too large");
  }
  const Variable ends = cumsum(counts, 0);
  const auto total = read_scalar(value_of(select(ends, 0, -1)).tensor).to<std::int64_t>();
  Variable positions = new_leaf("repeat_interleave", {total}, {DType::int64, counts.device()});
  backend.segment_ids(value_of(ends - counts).tensor, value_of(positions).tensor);
  return positions;
}

Variable flat_repeats(V repeats) {
  if (dense("repeat_interleave", repeats).dim() > 1)
    fail("repeat_interleave: repeats must be 1-D, but has shape {}", repeats.shape());
  return flat_indices("repeat_interleave", "repeats", repeats);
}

}  // namespace

Variable flip(const Variable& x, const Dims& dims) {
  const ProfileOperation profiled("flip");
  const Tensor& source = dense("flip", x);
  const DimSet flipped("flip", dims, source.shape());
  const Tensor result = source.empty_like(x.dtype());
  backend_for(result).flip(source, flipped, result);
  return record("flip", Variable(result), wrt(x, flip, dims));
}

Variable roll(const Variable& x, const Dims& shifts, const Dims& dims) {
  const ProfileOperation profiled("roll");
  const Shape& shape = dense("roll", x).shape();
  if (dims.empty() && shifts.size() == 1) return reshape(roll(flatten(x), shifts, 0), shape);
  if (shifts.size() != dims.size() || dims.empty())
    fail("roll: expected one shift for each dimension, but got shifts {} for dims {}", shifts,
         dims);
  Dims total(std::vector<std::int64_t>(shape.size(), 0));
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = wrap_dim("roll", dims[i], shape);
    if (x.numel() > 1) total[dim] = (total[dim] + shifts[i] % shape[dim] + shape[dim]) % shape[dim];
  }
  return rolled(x, total);
}

Variable repeat(const Variable& x, const Shape& repeats) {
  const ProfileOperation profiled("repeat");
  Shape shape = dense("repeat", x).shape();
  if (repeats.size() < shape.size() ||
      std::ranges::any_of(repeats, [](std::int64_t n) { return n < 0; })) {
    fail("repeat: expected a count of 0 or more for each dimension of shape {}, but got {}", shape,
         repeats);
  }
  while (shape.size() < repeats.size()) shape.insert(0, 1);
  Shape total = shape;
  with_error_context("repeat", [&] {
    for (int dim = 0; dim < shape.size(); ++dim)
      total[dim] = Shape{repeats[dim], shape[dim]}.numel();
    return total.numel();  // refuses an overflow
  });

  // The copies along a dimension get a dimension of their own in front of it, while there is room.
  Variable source = x;
  Shape once;
  Shape copies;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (repeats[dim] != 1 && once.size() + shape.size() - dim < max_rank) {
      once.push_back(1);
      copies.push_back(repeats[dim]);
    } else if (repeats[dim] != 1) {
      const Variable turns = arange(total[dim], {.device = x.device()});
      source = index_select(reshape(source, shape), dim,
                            remainder(turns, std::max<std::int64_t>(shape[dim], 1)));
      shape[dim] = total[dim];
    }
    once.push_back(shape[dim]);
    copies.push_back(shape[dim]);
  }
  return reshape(expand(reshape(source, once), copies).clone(), total);
}

Variable tile(const Variable& x, const Shape& dims) {
  if (std::ranges::any_of(dims, [](std::int64_t n) { return n < 0; }))
    fail("tile: expected counts of 0 or more, but got {}", dims);
  Shape repeats = dims;
  while (repeats.size() < dense("tile", x).dim()) repeats.insert(0, 1);
  return repeat(x, repeats);
}

Variable repeat_interleave(const Variable& x, std::int64_t repeats, std::optional<std::int64_t> dim,
                           const RepeatInterleaveOptions& options) {
  const ProfileOperation profiled("repeat_interleave");
  const auto [slices, axis] = slices_to_repeat(x, dim);
  if (repeats < 0) fail("repeat_interleave: repeats must be 0 or more, but is {}", repeats);
  Shape shape = slices.shape();
  const std::int64_t outer = shape.slice(0, axis).numel();
  const std::int64_t inner = shape.slice(axis + 1, shape.size()).numel();
  const Shape copies{outer, shape[axis], repeats, inner};
  with_error_context("repeat_interleave", [&] { return copies.numel(); });  // refuses an overflow
  shape[axis] = copies.slice(1, 3).numel();
  check_output_size(options, shape[axis]);
  return reshape(expand(reshape(slices, {outer, copies[1], 1, inner}), copies).clone(), shape);
}

Variable repeat_interleave(const Variable& x, const Variable& repeats,
                           std::optional<std::int64_t> dim,
                           const RepeatInterleaveOptions& options) {
  const ProfileOperation profiled("repeat_interleave");
  const auto [slices, axis] = slices_to_repeat(x, dim);
  const Variable counts = flat_repeats(repeats);
  check_same_device("repeat_interleave", value_of(x).tensor, value_of(counts).tensor);
  const std::int64_t extent = slices.size(axis);
  if (counts.numel() != 1 && counts.numel() != extent) {
    fail("repeat_interleave: expected one count, or one for each of {} slices, but got {}", extent,
         counts.numel());
  }
  const Variable positions = repeated_positions(expand(counts, {extent}).contiguous());
  check_output_size(options, positions.numel());
  return IndexedElements::slices(slices.shape(), axis, positions).read("repeat_interleave", slices);
}

Variable repeat_interleave(const Variable& repeats) {
  const ProfileOperation profiled("repeat_interleave");
  return repeated_positions(flat_repeats(repeats)).to(repeats.dtype());
}

Variable tril(const Variable& x, std::int64_t diagonal) {
  return triangle("tril", x, diagonal, Triangle::lower);
}
Variable triu(const Variable& x, std::int64_t diagonal) {
  return triangle("triu", x, diagonal, Triangle::upper);
}

Variable diag_embed(const Variable& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const ProfileOperation profiled("diag_embed");
  const Shape& given = dense("diag_embed", x).shape();
  if (given.empty()) fail("diag_embed: expected at least 1 dimension, but got a 0-d Variable");
  const int rows = wrap_dim("diag_embed", dim1, given, 1);
  const int columns = wrap_dim("diag_embed", dim2, given, 1);
  if (rows == columns) fail("diag_embed: dimensions {} and {} must differ", dim1, dim2);
  if (offset < -INT32_MAX || offset > INT32_MAX)
    fail("diag_embed: an offset of {} makes the matrices too large", offset);
  const Variable result = with_error_context("diag_embed", [&] {
    Shape shape = given.slice(0, given.size() - 1);
    for (const int dim : {std::min(rows, columns), std::max(rows, columns)})
      shape.insert(dim, given[-1] + std::abs(offset));
    return Variable(filled(shape, 0, x.dtype(), x.device()));
  });
  copy_into(value_of(x).tensor, value_of(diagonal(result, offset, rows, columns)).tensor);
  return record("diag_embed", result, wrt(x, diagonal, offset, dim1, dim2));
}

Variable diag(const Variable& x, std::int64_t diagonal) {
  if (dense("diag", x).dim() == 1) return diag_embed(x, diagonal);
  if (x.dim() != 2) fail("diag: expected a vector or a matrix, but the shape is {}", x.shape());
  return ember::diagonal(x, diagonal).clone();
}

}  // namespace ember
