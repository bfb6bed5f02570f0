#include "framework/ops/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/attention.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/linalg/summed_product.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/random.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/softmax.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

constexpr const char* name = "scaled_dot_product_attention";
constexpr double masked_out = -std::numeric_limits<double>::infinity();

Shape batch_of(V x) { return x.shape().slice(0, x.dim() - 2); }

AttentionSettings settings_for(V key, const AttentionOptions& options) {
  const auto width = static_cast<double>(std::max<std::int64_t>(key.size(-1), 1));
  AttentionSettings settings{.scale = options.scale.value_or(1 / std::sqrt(width))};
  if (options.is_causal) settings.causal_offset = std::min(options.causal_offset, key.size(-2));
  if (options.dropout_p > 0) {
    Generator& generator = generator_or_default(options.generator);
    settings.dropout = {options.dropout_p, generator.next()};
  }
  return settings;
}

/// The mask as numbers to add. What a constant one only repeats is not written out.
Variable additive(Variable mask, DType dtype) {
  if (!mask.defined()) return mask;
  for (int dim = 0; dim < mask.dim() && !mask.requires_grad(); ++dim) {
    if (mask.strides()[dim] == 0 && mask.size(dim) > 1) mask = mask.narrow(dim, 0, 1);
  }
  if (is_floating(mask.dtype())) return mask.to(dtype);
  return where(mask, zeros({}, {dtype, mask.device()}), masked_out);
}

// In operations that can be differentiated again

Variable composite_weights(V query, V key, V mask, const AttentionSettings& settings) {
  Variable scores = matmul(query * settings.scale, key.transpose(-1, -2));
  if (mask.defined()) scores = where(mask == masked_out, masked_out, scores + mask);
  if (settings.causal_offset) {
    const Variable all = ones({query.size(-2), key.size(-2)}, {DType::boolean, key.device()});
    scores = where(tril(all, *settings.causal_offset), scores, masked_out);
  }
  if (!mask.defined()) return softmax(scores, -1);
  const Variable is_blind = all(scores == masked_out, -1, {.keepdim = true});
  return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
}

/// `x`, of the shape of all the weights, without what the kernel drops.
Variable dropped(V x, const AttentionDropout& dropout) {
  if (dropout.p == 0) return x;
  const Tensor units = Tensor::empty(x.shape(), DType::float32, x.device());
  backend_for(units).random({Distribution::Kind::uniform, 0.0, 1.0}, dropout.state, units);
  return where(Variable(units) >= dropout.p, x, 0) * dropout.keep_scale();
}

/// For a factor whose NaN has already reached every query that sees it.
Variable finite_part(V x) { return where(isfinite(x), x, 0); }

Variables composite_gradients(V g, V query, V key, V value, V mask,
                              const AttentionSettings& settings) {
  const Variable products = dropped(matmul(g, value.transpose(-1, -2)), settings.dropout);
  const Variable weights = composite_weights(query, key, mask, settings).expand(products.shape());
  const Variable of_weights = where(weights == 0, 0, products);
  const Variable of_scores =
      weights * (of_weights - sum(of_weights * weights, -1, {.keepdim = true}));
  return {summed_product(of_scores, finite_part(key), query.shape()) * settings.scale,
          summed_product(of_scores.transpose(-1, -2), query, key.shape()) * settings.scale,
          summed_product(dropped(weights, settings.dropout).transpose(-1, -2), g, value.shape()),
          of_scores};
}

// By the kernels

/// With a last stride of 1 and the whole batch.
Tensor matrices(V x, const Shape& batch) {
  const Tensor& given = value_of(x).tensor;
  const Tensor rows = given.stride(-1) == 1 ? given : copied(given);
  Layout layout = rows.layout().expand(join(batch, {x.size(-2), x.size(-1)}));
  layout.strides[-1] = 1;
  return rows.view(layout);
}

/// Allocates a result. Where the heads of `model` were split off a wider row, they lie side by side
/// again, so that joining them takes no copy.
Tensor arranged_as(const Tensor& model, std::int64_t width) {
  Shape shape = model.shape();
  shape[-1] = width;
  const int rank = model.dim();
  int place = rank - 2;  // of the length, in memory
  for (; place > 0 && model.stride(place - 1) != 0 && model.stride(place - 1) < model.stride(-2);
       --place)
    std::swap(shape[place - 1], shape[place]);
  Tensor result = Tensor::empty(shape, model.dtype(), model.device());
  for (; place < rank - 2; ++place) result = result.transpose(place, place + 1);
  return result;
}

Attention plan_for(const Shape& batch, V query, V key, V value, V mask,
                   const AttentionSettings& settings) {
  const Shape scores = join(batch, {query.size(-2), key.size(-2)});
  return {settings,
          matrices(query, batch),
          matrices(key, batch),
          matrices(value, batch),
          mask.defined() ? value_of(mask).tensor.expand(scores) : Tensor(),
          {},
          {}};
}

/// Receives the kernel's gradients of one operand, a slab of the batch at a time. Those of one that
/// the batch shares go through a buffer, and are added up.
class GradientTarget {
 public:
  /// `expanded` has the whole batch. An undefined operand wants no gradient.
  GradientTarget(V operand, const Tensor& expanded) : expanded_(expanded) {
    if (!operand.defined()) return;
    Shape shape = operand.shape();
    is_shared_ = shape.numel() != expanded.numel();
    while (shape.size() < expanded.dim()) shape.insert(0, 1);
    total_ = is_shared_ ? filled(shape, 0, widened(operand.dtype()), operand.device())
                        : arranged_as(expanded, expanded.size(-1));
  }

  /// The elements of the buffer for each item.
  [[nodiscard]] std::int64_t buffered() const {
    return is_shared_ ? expanded_.size(-2) * expanded_.size(-1) : 0;
  }

  [[nodiscard]] Tensor open(const Slab& slab) {
    if (!is_shared_) return total_.defined() ? slab.of(total_) : Tensor();
    const Shape shape = slab.of(expanded_).shape();
    if (!buffer_.defined()) buffer_ = Tensor::empty(shape, expanded_.dtype(), expanded_.device());
    buffer_ = buffer_.view(Layout::contiguous(shape));
    return buffer_;
  }

  void close(const Slab& slab) {
    if (!is_shared_) return;
    const Tensor total = slab.of(total_);
    if (!sums_.defined()) sums_ = total.empty_like(total.dtype());
    sums_ = sums_.view(Layout::contiguous(total.shape()));
    DimSet shared;
    for (int dim = 0; dim < total.dim(); ++dim) {
      if (total.size(dim) == 1) shared.insert(dim);
    }
    backend_for(total).reduce({Reduce::Kind::sum}, buffer_, shared, sums_);
    map_into(total, Map::add, {total, sums_});
  }

  [[nodiscard]] Variable result() const { return total_.defined() ? Variable(total_) : Variable(); }

 private:
  Tensor expanded_;
  Tensor total_;
  Tensor buffer_;
  Tensor sums_;
  bool is_shared_ = false;
};

Variables kernel_gradients(const Attention& plan, const Tensor& upstream,
                           std::array<GradientTarget, 4> targets) {
  // The buffers may be as large as the result, or 8 MB of float32.
  const std::int64_t room = std::max<std::int64_t>(plan.out.numel(), 1 << 21);
  std::int64_t per_item = 0;
  for (const GradientTarget& target : targets) per_item += target.buffered();
  const Shape batch = plan.out.shape().slice(0, plan.out.dim() - 2);
  for_each_slab(batch, per_item == 0 ? batch.numel() : room / per_item, [&](const Slab& slab) {
    Attention part = plan;
    part.settings.dropout.first_item = slab.first;
    for (Tensor* tensor :
         {&part.query, &part.key, &part.value, &part.mask, &part.out, &part.saved_stats}) {
      if (tensor->defined()) *tensor = slab.of(*tensor);
    }
    const AttentionGradients found{slab.of(upstream), targets[0].open(slab), targets[1].open(slab),
                                   targets[2].open(slab), targets[3].open(slab)};
    if (found.mask.defined()) fill(found.mask, 0);
    backend_for(upstream).attend_backward(part, found);
    for (GradientTarget& target : targets) target.close(slab);
  });
  return {targets[0].result(), targets[1].result(), targets[2].result(), targets[3].result()};
}

Variables gradients(V g, const std::vector<bool>& wanted, V query, V key, V value, V mask, V out,
                    const AttentionSettings& settings, const Tensor& saved_stats) {
  const DType wide = saved_stats.dtype();
  if (is_grad_enabled() || g.numel() == 0 || key.size(-2) == 0)
    return composite_gradients(g.to(wide), query.to(wide), key.to(wide), value.to(wide), mask,
                               settings);
  const Shape batch = batch_of(out);
  Attention plan = plan_for(batch, query, key, value, mask, settings);
  plan.out = matrices(out, batch);
  plan.saved_stats = saved_stats;
  return kernel_gradients(plan, matrices(g, batch),
                          {GradientTarget(query, plan.query), GradientTarget(key, plan.key),
                           GradientTarget(value, plan.value),
                           GradientTarget(wanted[3] ? mask : Variable(), plan.mask)});
}

/// The arguments are checked, and the mask is additive.
Variable attended(const Shape& batch, V query, V key, V value, V mask,
                  const AttentionSettings& settings) {
  Attention plan = plan_for(batch, query, key, value, mask, settings);
  plan.out = arranged_as(plan.query, value.size(-1));
  plan.saved_stats =
      Tensor::empty(join(batch, {2, query.size(-2)}), widened(query.dtype()), query.device());
  if (plan.out.numel() == 0 || key.size(-2) == 0) {
    fill(plan.out, 0);
  } else {
    backend_for(plan.out).attend(plan);
  }
  return record(name, Variable(std::move(plan.out)),
                wrt_all({query, key, value, mask}, gradients, wanted_inputs, query, key, value,
                        mask, saved_result, settings, plan.saved_stats));
}

// Checks

void check_arguments(V query, V key, V value, const AttentionOptions& options) {
  const Tensor& first = dense(name, query);
  if (!is_floating(first.dtype())) refuse_non_floating(name, first.dtype());
  for (const Variable* other : {&key, &value}) {
    check_same_device(name, first, dense(name, *other));
    if (other->dtype() != first.dtype())
      fail("{}: expected floats of one dtype, but got {} and {}", name, first.dtype(),
           other->dtype());
  }
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail(
        "{}: expected a query [..., queries, width], a key [..., keys, width] and a value [..., "
        "keys, out_width], but got {}, {} and {}",
        name, query.shape(), key.shape(), value.shape());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
    fail("{}: dropout_p must be from 0 to 1, but is {}", name, options.dropout_p);
  if (options.causal_offset < 0 || (options.causal_offset > 0 && !options.is_causal)) {
    fail("{}: causal_offset must be 0, or positive along with is_causal, but is {}", name,
         options.causal_offset);
  }
}

/// How many of the query's heads share one of the key's.
std::int64_t group_size(V query, V key, V value) {
  if (std::min({query.dim(), key.dim(), value.dim()}) < 3 || key.size(-3) != value.size(-3) ||
      key.size(-3) == 0 || query.size(-3) % key.size(-3) != 0) {
    fail(
        "{}: with enable_gqa, key and value must have one number of heads that divides the "
        "query's, but the shapes are {}, {} and {}",
        name, query.shape(), key.shape(), value.shape());
  }
  return query.size(-3) / key.size(-3);
}

void check_mask(V mask, V query, const Shape& scores) {
  if (!mask.defined()) return;
  check_same_device(name, value_of(query).tensor, dense(name, mask));
  if ((mask.dtype() != DType::boolean && !is_floating(mask.dtype())) ||
      !broadcasts_to(mask.shape(), scores)) {
    fail("{}: attn_mask must be bools or floats that broadcast to {}, but is {} {}", name, scores,
         mask.dtype(), mask.shape());
  }
}

}  // namespace

Variable scaled_dot_product_attention(const Variable& query, const Variable& key,
                                      const Variable& value, const AttentionOptions& options) {
  if (is_autocast_enabled()) {  // the mask keeps its precision
    const AutocastOperands cast;
    return scaled_dot_product_attention(cast(query), cast(key), cast(value), options);
  }
  const ProfileOperation profiled(name);
  check_arguments(query, key, value, options);
  const std::int64_t group = options.enable_gqa ? group_size(query, key, value) : 1;
  Shape shared = broadcast_shapes(name, batch_of(key), batch_of(value));
  if (group != 1) shared[-1] *= group;
  const Shape batch = broadcast_shapes(name, batch_of(query), shared);
  check_mask(options.attn_mask, query, join(batch, {query.size(-2), key.size(-2)}));

  const Variable mask = additive(options.attn_mask, widened(query.dtype()));
  const AttentionSettings settings = settings_for(key, options);
  if (group == 1) return attended(batch, query, key, value, mask, settings);
  // The heads of a group get a dimension of their own, along which key and value broadcast.
  const Shape heads{key.size(-3), group};
  const auto grouped = [&](V x) {
    if (!x.defined() || x.dim() < 3) return x;
    if (x.size(-3) == 1) return x.unsqueeze(-3);
    const Shape shape = x.shape();
    return x.reshape(join(join(shape.slice(0, x.dim() - 3), heads), {shape[-2], shape[-1]}));
  };
  return attended(join(batch.slice(0, batch.size() - 1), heads), grouped(query), key.unsqueeze(-3),
                  value.unsqueeze(-3), grouped(mask), settings)
      .flatten(-4, -3);
}

Variable detail::weighted_values(const Variable& weights, const Variable& value) {
  if (!value.device().is_cpu() || holds(all(isfinite(value)))) return matmul(weights, value);
  const Variable faults = logical_not(isfinite(value)).to(value.dtype());
  const Variable is_reached = matmul((weights != 0).to(value.dtype()), faults) > 0;
  return matmul(weights, finite_part(value)) +
         where(is_reached, matmul(weights.detach(), value.detach()), 0);
}

Variable detail::attention_weights(const Variable& query, const Variable& key,
                                   const AttentionOptions& options) {
  const NoAutocast scores_stay_wide;
  const DType dtype = widened(query.dtype());
  const AttentionSettings settings = settings_for(key, options);
  const Variable mask = additive(options.attn_mask, dtype);
  return dropped(composite_weights(query.to(dtype), key.to(dtype), mask, settings),
                 settings.dropout)
      .to(query.dtype());
}

}  // namespace ember
