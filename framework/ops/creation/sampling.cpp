// Random choices by given probabilities.

#include <cmath>
#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/random.hpp"
#include "framework/ops/softmax.hpp"
#include "framework/ops/sort.hpp"

namespace ember {

using namespace detail;

namespace {

Variable floats_of(const char* operation, const Variable& input) {
  const Tensor& x = dense(operation, input);
  if (!is_floating(x.dtype())) refuse_non_floating(operation, x.dtype());
  return input.detach();
}

Variable uniform_doubles(const Shape& shape, Device device, const SampleOptions& options) {
  return rand(shape, {.generator = options.generator, .dtype = DType::float64, .device = device});
}

void check_weights(const Variable& rows, std::int64_t needed) {
  if (holds(logical_and(all(logical_and(rows >= 0, isfinite(rows))),
                        all(sum(rows > 0, 1) >= needed))))
    return;
  const auto least = min(rows).item<double>();
  const auto greatest = max(rows).item<double>();
  if (!(least >= 0) || std::isinf(greatest)) {
    fail("multinomial: expected finite weights of 0 or more, but one is {}",
         least >= 0 ? greatest : least);
  }
  if (const auto fewest = min(sum(rows > 0, 1)).item<std::int64_t>(); fewest < needed) {
    fail("multinomial: each row needs {} or more weights above 0, but one has {}", needed, fewest);
  }
}

/// Inverse transform sampling: searches the cumulative weights for uniform points. No point is 0,
/// so no category of weight 0 is drawn.
Variable with_replacement(const Variable& rows, std::int64_t count, const SampleOptions& options) {
  const Variable bounds = cumsum(rows / amax(rows, 1, {.keepdim = true}), 1);
  const Variable points =
      (1 - uniform_doubles({rows.size(0), count}, rows.device(), options)) * bounds.slice(1, -1);
  Tensor found = Tensor::empty(points.shape(), DType::int64, rows.device());
  backend_for(found).count_below(value_of(bounds).tensor, contiguous(value_of(points).tensor),
                                 false, found);
  return Variable(std::move(found));
}

/// The exponential race (Efraimidis and Spirakis): each category arrives after an exponential time,
/// at the rate of its weight, and the first `count` are drawn.
Variable without_replacement(const Variable& rows, std::int64_t count,
                             const SampleOptions& options) {
  const Variable times = -uniform_doubles(rows.shape(), rows.device(), options).log();
  return topk(rows.log() - times.log(), count).indices;
}

}  // namespace

Variable bernoulli(const Variable& probabilities, const SampleOptions& options) {
  const ProfileOperation profiled("bernoulli");
  const Variable p = floats_of("bernoulli", probabilities);
  if (!holds(all(logical_and(p >= 0, p <= 1)))) {
    for (const double extreme : {min(p).item<double>(), max(p).item<double>()}) {
      if (!(extreme >= 0 && extreme <= 1))
        fail("bernoulli: expected probabilities from 0 to 1, but one is {}", extreme);
    }
  }
  const Variable draws =
      rand(p.shape(),
           {.generator = options.generator, .dtype = widened(p.dtype()), .device = p.device()});
  return lt(draws, p, {.out = empty_like(p)});
}

Variable multinomial(const Variable& weights, std::int64_t num_samples,
                     const MultinomialOptions& options) {
  const ProfileOperation profiled("multinomial");
  const Variable w = floats_of("multinomial", weights);
  if (w.dim() < 1 || w.dim() > 2 || w.size(-1) == 0) {
    fail("multinomial: expected weights of shape [categories] or [rows, categories], but got {}",
         w.shape());
  }
  if (num_samples < 1) fail("multinomial: expected 1 sample or more, but got {}", num_samples);
  const Variable rows = (w.dim() == 1 ? w.unsqueeze(0) : w).to(DType::float64);
  if (rows.numel() == 0) return empty({0, num_samples}, {DType::int64, w.device()});
  check_weights(rows, options.replacement ? 1 : num_samples);
  const Variable drawn = (options.replacement ? with_replacement : without_replacement)(
      rows, num_samples, {options.generator});
  return w.dim() == 1 ? drawn[0].detach() : drawn;
}

Variable gumbel_softmax(const Variable& logits, const GumbelSoftmaxOptions& options) {
  constexpr const char* operation = "gumbel_softmax";
  const ProfileOperation profiled(operation);
  const DType dtype = widened(floats_of(operation, logits).dtype());
  const int dim = wrap_dim(operation, options.dim, logits.shape());
  if (!(options.tau > 0)) fail("{}: tau must be positive, but is {}", operation, options.tau);
  // A draw of 0 would give infinite noise, so it counts as half of the next one.
  const Variable draws = clamp(rand_like(logits, {options.generator, dtype}),
                               dtype == DType::float64 ? 0x1p-54 : 0x1p-25);
  const Variable soft = softmax((logits.to(dtype) - (-draws.log()).log()) / options.tau, dim);
  if (!options.hard || soft.numel() == 0) return soft.to(logits.dtype());
  const Variable hard = scatter(zeros_like(soft), dim, argmax(soft, dim, {.keepdim = true}), 1);
  return (hard + (soft - soft.detach())).to(logits.dtype());
}

}  // namespace ember
