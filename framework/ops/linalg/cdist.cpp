#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/vectors.hpp"

namespace ember {

using namespace detail;

namespace {

/// `x / distances`, and 0 where a distance is.
Variable per_distance(const Variable& x, const Variable& distances) {
  const Variable is_zero = distances == 0;
  return where(is_zero, 0, x / where(is_zero, 1, distances));
}

// Euclidean distances from one product

/// The two extra columns make the product `|a|^2 - 2 a.b + |b|^2`.
Variable distances_by_product(const Variable& a, const Variable& b) {
  const NoGrad off_the_tape;
  const Variable of_a = sum(square(a), -1, {.keepdim = true});
  const Variable of_b = sum(square(b), -1, {.keepdim = true});
  return sqrt(clamp(matmul(cat({-2 * a, of_a, ones_like(of_a)}, -1),
                           flipped(cat({b, ones_like(of_b), of_b}, -1))),
                    0));
}

Variables euclidean_gradients(const Variable& g, const Variable& a, const Variable& b,
                              const Variable& distances, const std::vector<bool>& wanted) {
  const auto gradient = [](const Variable& weights, const Variable& own, const Variable& other) {
    return own * sum(weights, -1, {.keepdim = true}) - matmul(weights, other);
  };
  const Variable weights = per_distance(g, distances);
  return {wanted[0] ? gradient(weights, a, b) : Variable(),
          wanted[1] ? gradient(flipped(weights), b, a) : Variable()};
}

// Any norm, from the differences of a few rows of `a` at a time

constexpr std::int64_t differences_per_block = 1 << 20;

Variable row_differences(const Variable& a, const Variable& b) {
  return a.unsqueeze(-2) - b.unsqueeze(-3);
}

Variable distances_by_blocks(const Variable& a, const Variable& b, double p, std::int64_t rows) {
  const NoGrad off_the_tape;
  const double order = a.size(-1) == 0 ? 1 : p;  // no elements have no maximum
  Variables blocks = split(a, rows, -2);
  const auto norms = [order](Variable x, int axis) {
    return order == 1 ? sum(abs(std::move(x)), axis) : vector_norm(x, axis, {.ord = order});
  };
  // Many short rows are reduced side by side.
  const Variable columns = b.size(-2) / 2 > b.size(-1) ? flipped(b).contiguous() : Variable();
  for (Variable& block : blocks) {
    block = columns.defined() ? norms(block.unsqueeze(-1) - columns.unsqueeze(-3), -2)
                              : norms(row_differences(block, b), -1);
  }
  return blocks.size() == 1 ? blocks[0] : cat(blocks, -2);
}

/// For any `p` but 2. Unlike in `vector_norm`, each of several greatest differences gets the whole
/// gradient.
Variable distance_slopes(const Variable& differences, const Variable& distances, double p) {
  if (p == 0) return zeros_like(differences);
  if (p == 1) return sign(differences);
  if (std::isinf(p)) return sign(differences) * (abs(differences) == distances);
  const Variable ratios = per_distance(abs(differences), distances);
  return sign(differences) * pow(where(differences == 0, 1, ratios), p - 1);
}

Variables gradients_by_blocks(const Variable& g, const Variable& a, const Variable& b,
                              const Variable& distances, double p, std::int64_t rows) {
  const Variables upstream = split(g.unsqueeze(-1), rows, -3);
  const Variables lengths = split(distances.unsqueeze(-1), rows, -3);
  Variables blocks = split(a, rows, -2);
  Variable of_b;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Variable terms =
        p == 2 ? row_differences(blocks[i], b) * per_distance(upstream[i], lengths[i])
               : upstream[i] * distance_slopes(row_differences(blocks[i], b), lengths[i], p);
    blocks[i] = sum(terms, -2);
    const Variable share = sum_to(terms, b.unsqueeze(-3).shape()).squeeze(-3);
    of_b = i == 0 ? -share : of_b - share;
  }
  return {cat(blocks, -2), of_b};
}

bool takes_product(const CdistOptions& options, std::int64_t most_rows) {
  if (options.p != 2 || options.compute_mode == CdistMode::donot_use_mm_for_euclid_dist)
    return false;
  return options.compute_mode == CdistMode::use_mm_for_euclid_dist || most_rows > 25;
}

}  // namespace

Variable cdist(const Variable& a, const Variable& b, const CdistOptions& options) {
  const char* const name = "cdist";
  const ProfileOperation profiled(name);
  const Variable x = float_matrices(name, a);
  const Variable y = float_matrices(name, b);
  check_operands(name, a, b);
  if (a.size(-1) != b.size(-1))
    fail("cdist: expected rows of one length, but the shapes are {} and {}", a.shape(), b.shape());
  if (!(options.p >= 0)) fail("cdist: expected a p of 0 or more, but got {}", options.p);
  const Shape batch =
      broadcast_shapes("cdist, in its batch dimensions", a.shape().slice(0, a.dim() - 2),
                       b.shape().slice(0, b.dim() - 2));
  const DType dtype = autocast_wide(a.dtype());
  const NoAutocast in_float32;
  if (takes_product(options, std::max(a.size(-2), b.size(-2)))) {
    return record(name, distances_by_product(x, y),
                  wrt_all({x, y}, euclidean_gradients, x, y, saved_result, wanted_inputs))
        .to(dtype);
  }
  const std::int64_t per_row = join(batch, {b.size(-2), b.size(-1)}).numel();
  const std::int64_t rows = ceil_div(differences_per_block, std::max<std::int64_t>(per_row, 1));
  return record(name, distances_by_blocks(x, y, options.p, rows),
                wrt_all({x, y}, gradients_by_blocks, x, y, saved_result, options.p, rows))
      .to(dtype);
}

}  // namespace ember
