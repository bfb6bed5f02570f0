// The losses that compare embeddings or scores with one another, by a margin.

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/loss.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/nn/loss_reduction.hpp"

namespace ember {

using namespace detail;

namespace {

/// Checks three operands, of which the third has `fewer` dimensions less than the others. Returns
/// the dtype that they promote to.
DType checked_triple(const char* operation, const char* expected, const Variable& a,
                     const Variable& b, const Variable& c, int fewer = 0) {
  check_same_device(operation, dense(operation, a), dense(operation, b));
  check_same_device(operation, dense(operation, a), dense(operation, c));
  if (b.dim() != a.dim() || c.dim() != a.dim() - fewer || (fewer > 0 && c.dim() > 1))
    fail("{}: expected {}, but got {}, {} and {}", operation, expected, a.shape(), b.shape(),
         c.shape());
  const Shape shape = broadcast_shapes(operation, a.shape(), b.shape());
  static_cast<void>(broadcast_shapes(operation, shape.slice(0, c.dim()), c.shape()));
  const DType pair = promote_types(a.dtype(), b.dtype());
  const DType dtype = fewer > 0 ? pair : promote_types(pair, c.dtype());
  if (!is_floating(dtype)) refuse_non_floating(operation, dtype);
  return dtype;
}

}  // namespace

Variable triplet_margin_loss(const Variable& anchor, const Variable& positive,
                             const Variable& negative, const TripletMarginLossOptions& options) {
  constexpr const char* operation = "triplet_margin_loss";
  const ProfileOperation profiled(operation);
  const DType dtype = checked_triple(operation, "an anchor, a positive and a negative of one rank",
                                     anchor, positive, negative);
  if (!(options.margin > 0))
    fail("{}: margin must be positive, but is {}", operation, options.margin);
  const auto distance = [&](const Variable& a, const Variable& b) {
    return vector_norm(a.to(widened(dtype)) - b.to(widened(dtype)) + options.eps, -1,
                       {.ord = options.p});
  };
  Variable apart = distance(anchor, negative);
  if (options.swap) apart = minimum(apart, distance(positive, negative));
  const Variable losses = clamp(options.margin + distance(anchor, positive) - apart, 0);
  return reduced(losses, options.reduction).to(autocast_wide(dtype));
}

Variable margin_ranking_loss(const Variable& input1, const Variable& input2, const Variable& target,
                             const MarginLossOptions& options) {
  constexpr const char* operation = "margin_ranking_loss";
  const ProfileOperation profiled(operation);
  const DType dtype =
      checked_triple(operation, "two inputs and a target of one rank", input1, input2, target);
  const Variable lead = input1.to(widened(dtype)) - input2.to(widened(dtype));
  const Variable losses = clamp(options.margin - target.to(lead.dtype()) * lead, 0);
  return reduced(losses, options.reduction).to(autocast_wide(dtype));
}

Variable cosine_embedding_loss(const Variable& input1, const Variable& input2,
                               const Variable& target, const MarginLossOptions& options) {
  constexpr const char* operation = "cosine_embedding_loss";
  const ProfileOperation profiled(operation);
  const DType dtype =
      checked_triple(operation, "inputs [batch, size] and a target [batch], or [size] and []",
                     input1, input2, target, 1);
  const Variable a = input1.to(widened(dtype));
  const Variable b = input2.to(widened(dtype));
  constexpr float eps = 1e-12F;  // PyTorch's is a float, in float64 too
  const auto length = [](const Variable& x) { return sqrt(sum(x.square(), -1) + eps); };
  const Variable cosine = sum(a * b, -1) / (length(a) * length(b));
  const Variable losses =
      where(target == 1, 1 - cosine, where(target == -1, clamp(cosine - options.margin, 0), 0));
  return reduced(losses, options.reduction).to(autocast_wide(dtype));
}

}  // namespace ember
