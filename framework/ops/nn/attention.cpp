#include "framework/ops/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "framework/autograd/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/attention.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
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
constexpr double closed = -std::numeric_limits<double>::infinity();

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
  return where(mask, zeros({}, {dtype, mask.device()}), closed);
}

// In operations that can be differentiated again

Variable composite_weights(V query, V key, V mask, const AttentionSettings& settings) {
  Variable scores = matmul(query * settings.scale, key.transpose(-1, -2));
  if (mask.defined()) scores = scores + mask;
  if (settings.causal_offset) {
    const Variable all = ones({query.size(-2), key.size(-2)}, {DType::boolean, key.device()});
    scores = where(tril(all, *settings.causal_offset), scores, closed);
  }
  if (!mask.defined()) return softmax(scores, -1);
  const Variable is_blind = all(scores == closed, -1, {.keepdim = true});
  return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
}

/// `x`, of the shape of all the weights, without what the kernel drops.
Variable dropped(V x, const AttentionDropout& dropout) {
  if (dropout.p == 0) return x;
  const Tensor units = Tensor::empty(x.shape(), DType::float32, x.device());
  backend_for(units).random({Distribution::Kind::uniform, 0.0, 1.0}, dropout.state, units);
  return where(Variable(units) >= dropout.p, x, 0) * dropout.gain();
}

Variables composite_gradients(V g, V query, V key, V value, V mask,
                              const AttentionSettings& settings) {
  const Variable of_weights = dropped(matmul(g, value.transpose(-1, -2)), settings.dropout);
  const Variable weights = composite_weights(query, key, mask, settings).expand(of_weights.shape());
  const Variable of_scores =
      weights * (of_weights - sum(of_weights * weights, -1, {.keepdim = true}));
  return {matmul(of_scores, key) * settings.scale,
          matmul(of_scores.transpose(-1, -2), query) * settings.scale,
          matmul(dropped(weights, settings.dropout).transpose(-1, -2), g), of_scores};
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

/// Room for a result. Where the heads of `model` were split off a wider row, they lie side by side
/// again, so that joining them takes no copy.
Tensor arranged_as(const Tensor& model, std::int64_t width) {
  Shape shape = model.shape();
  shape[-1] = width;
  const int rank = model.dim();
  if (rank < 3 || model.stride(-3) == 0 || model.stride(-3) >= model.stride(-2))
    return Tensor::empty(shape, model.dtype(), model.device());
  std::swap(shape[-3], shape[-2]);
  return Tensor::empty(shape, model.dtype(), model.device()).transpose(rank - 3, rank - 2);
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

Variables gradients(V g, const std::vector<bool>& wanted, V query, V key, V value, V mask, V out,
                    const AttentionSettings& settings, const Tensor& memo) {
  if (is_grad_enabled() || g.numel() == 0 || key.size(-2) == 0)
    return composite_gradients(g, query, key, value, mask, settings);
  const Shape batch = batch_of(out);
  Attention plan = plan_for(batch, query, key, value, mask, settings);
  plan.out = matrices(out, batch);
  plan.memo = memo;
  const AttentionGradients found{
      matrices(g, batch), arranged_as(plan.query, key.size(-1)),
      arranged_as(plan.key, key.size(-1)), arranged_as(plan.value, value.size(-1)),
      wanted[3] ? filled(plan.mask.shape(), 0, g.dtype(), g.device()) : Tensor()};
  backend_for(memo).attend_backward(plan, found);
  return {Variable(found.query), Variable(found.key), Variable(found.value),
          wanted[3] ? Variable(found.mask) : Variable()};
}

/// The arguments are checked, and of the dtype to compute in.
Variable attended(const Shape& batch, V query, V key, V value, V mask,
                  const AttentionSettings& settings) {
  Attention plan = plan_for(batch, query, key, value, mask, settings);
  plan.out = arranged_as(plan.query, value.size(-1));
  plan.memo = Tensor::empty(join(batch, {2, query.size(-2)}), query.dtype(), query.device());
  if (plan.out.numel() == 0 || key.size(-2) == 0) {
    fill(plan.out, 0);
  } else {
    backend_for(plan.out).attend(plan);
  }
  return record(name, Variable(std::move(plan.out)),
                wrt_all({query, key, value, mask}, gradients, wanted_inputs, query, key, value,
                        mask, saved_result, settings, plan.memo));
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
  const ProfileOperation profiled(name);
  check_arguments(query, key, value, options);
  const std::int64_t group = options.enable_gqa ? group_size(query, key, value) : 1;
  Shape shared = broadcast_shapes(name, batch_of(key), batch_of(value));
  if (group != 1) shared[-1] *= group;
  const Shape batch = broadcast_shapes(name, batch_of(query), shared);
  check_mask(options.attn_mask, query, join(batch, {query.size(-2), key.size(-2)}));

  const DType dtype = widened(query.dtype());
  const Variable mask = additive(options.attn_mask, dtype);
  const AttentionSettings settings = settings_for(key, options);
  if (group == 1) {
    return attended(batch, query.to(dtype), key.to(dtype), value.to(dtype), mask, settings)
        .to(query.dtype());
  }
  // The heads of a group get a dimension of their own, along which key and value broadcast.
  const Shape heads{key.size(-3), group};
  const auto grouped = [&](V x) {
    if (!x.defined() || x.dim() < 3) return x;
    if (x.size(-3) == 1) return x.unsqueeze(-3);
    const Shape shape = x.shape();
    return x.reshape(join(join(shape.slice(0, x.dim() - 3), heads), {shape[-2], shape[-1]}));
  };
  return attended(join(batch.slice(0, batch.size() - 1), heads), grouped(query.to(dtype)),
                  key.to(dtype).unsqueeze(-3), value.to(dtype).unsqueeze(-3), grouped(mask),
                  settings)
      .flatten(-4, -3)
      .to(query.dtype());
}

Variable detail::attention_weights(const Variable& query, const Variable& key,
                                   const AttentionOptions& options) {
  const DType dtype = widened(query.dtype());
  const AttentionSettings settings = settings_for(key, options);
  const Variable mask = additive(options.attn_mask, dtype);
  return dropped(composite_weights(query.to(dtype), key.to(dtype), mask, settings),
                 settings.dropout)
      .to(query.dtype());
}

}  // namespace ember
