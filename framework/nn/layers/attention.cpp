#include "framework/nn/attention.hpp"

#include <limits>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/nn/init.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/attention.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/rearrange.hpp"

namespace ember::nn {
namespace {

using V = const Variable&;
using Options = MultiheadAttentionOptions;

constexpr const char* attention_name = "MultiheadAttention";

bool has_one_width(std::int64_t embed_dim, const Options& options) {
  return options.kdim.value_or(embed_dim) == embed_dim &&
         options.vdim.value_or(embed_dim) == embed_dim;
}

Variable zeros_if(bool present, const Shape& shape, const Options& options) {
  if (!present) return {};
  return detail::new_leaf(attention_name, shape, {options.dtype, options.device}).zero_();
}

Variable own_projection(std::int64_t embed_dim, std::optional<std::int64_t> width,
                        const Options& options) {
  return zeros_if(!has_one_width(embed_dim, options), {embed_dim, width.value_or(embed_dim)},
                  options);
}

/// `total` and a mask, as numbers to add to the scores.
Variable with_mask(V total, V mask, DType dtype) {
  const Variable numbers = is_floating(mask.dtype())
                               ? mask
                               : where(mask, -std::numeric_limits<double>::infinity(),
                                       zeros({}, {dtype, mask.device()}));
  return total.defined() ? total + numbers : numbers;
}

void check_mask(const char* argument, V mask, const Shape& one, const Shape& other) {
  const DType dtype = detail::dense(attention_name, mask).dtype();
  if ((dtype == DType::boolean || is_floating(dtype)) &&
      (mask.shape() == one || mask.shape() == other))
    return;
  fail("{}: {} must be bools or floats of shape {}, but is {} {}", attention_name, argument,
       one == other ? to_string(one) : to_string(one) + " or " + to_string(other), dtype,
       mask.shape());
}

/// What is added to `scores` [batch, heads, queries, keys]; undefined for nothing.
Variable merged(const AttentionMasks& masks, const Shape& scores, bool is_batched, DType dtype) {
  Variable total;
  if (V mask = masks.key_padding_mask; mask.defined()) {
    const Shape shape = is_batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    check_mask("key_padding_mask", mask, shape, shape);
    total = with_mask(total, mask.reshape({scores[0], 1, 1, scores[3]}), dtype);
  }
  if (V mask = masks.attn_mask; mask.defined()) {
    check_mask("attn_mask", mask, scores.slice(2, 4),
               {scores[0] * scores[1], scores[2], scores[3]});
    total = with_mask(total, mask.dim() == 2 ? mask : mask.reshape(scores), dtype);
  }
  return total;
}

}  // namespace

/// The arguments of the attention itself, each [batch, heads, length, width].
struct MultiheadAttention::Call {
  Variable query;
  Variable key;
  Variable value;
  AttentionOptions options;

  /// Appends a key and a value [heads, 1, width] that every query sees.
  void append(V more_key, V more_value) {
    Variable& mask = options.attn_mask;
    if (std::exchange(options.is_causal, false)) {
      const Variable all = ones({query.size(2), key.size(2)}, {DType::boolean, key.device()});
      mask = with_mask(mask, triu(all, 1), key.dtype());
    }
    if (mask.defined()) {
      Shape column = mask.shape();
      column[-1] = 1;
      mask = cat({mask, zeros(column, {mask.dtype(), mask.device()})}, -1);
    }
    const Shape shape{key.size(0), key.size(1), 1, key.size(3)};
    key = cat({key, more_key.expand(shape)}, 2);
    value = cat({value, more_value.expand(shape)}, 2);
  }
};

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : in_proj_weight(parameter("in_proj_weight", zeros_if(has_one_width(embed_dim, options),
                                                          {3 * embed_dim, embed_dim}, options))),
      q_proj_weight(parameter("q_proj_weight", own_projection(embed_dim, {}, options))),
      k_proj_weight(parameter("k_proj_weight", own_projection(embed_dim, options.kdim, options))),
      v_proj_weight(parameter("v_proj_weight", own_projection(embed_dim, options.vdim, options))),
      in_proj_bias(parameter("in_proj_bias", zeros_if(options.bias, {3 * embed_dim}, options))),
      bias_k(parameter("bias_k", zeros_if(options.add_bias_kv, {1, 1, embed_dim}, options))),
      bias_v(parameter("bias_v", zeros_if(options.add_bias_kv, {1, 1, embed_dim}, options))),
      out_proj(child("out_proj",
                     Linear(embed_dim, embed_dim, {options.bias, options.device, options.dtype}))),
      embed_dim_(embed_dim),
      heads_(num_heads),
      options_(options) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0)
    fail("{}: an embed_dim of {} cannot be divided among {} heads", attention_name, embed_dim,
         num_heads);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("{}: dropout must be from 0 to 1, but is {}", attention_name, options.dropout);
  for (V weight : {in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight}) {
    if (weight.defined()) init::xavier_uniform_(weight);
  }
  if (options.bias) init::zeros_(out_proj.bias);
  if (options.add_bias_kv) {
    init::xavier_normal_(bias_k);
    init::xavier_normal_(bias_v);
  }
}

Variables MultiheadAttention::project(const Variables& inputs) const {
  const bool is_packed = in_proj_weight.defined();
  if (is_packed && inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2]))
    return chunk(linear(inputs[0], in_proj_weight, in_proj_bias), 3, -1);
  const Variables weights =
      is_packed ? chunk(in_proj_weight, 3) : Variables{q_proj_weight, k_proj_weight, v_proj_weight};
  const Variables biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : Variables(3);
  Variables projected;
  for (std::size_t i = 0; i < 3; ++i) projected.push_back(linear(inputs[i], weights[i], biases[i]));
  return projected;
}

MultiheadAttention::Call MultiheadAttention::prepare(const Variable& query, const Variable& key,
                                                     const Variable& value,
                                                     const AttentionMasks& masks) const {
  for (V input : {query, key, value}) (void)detail::dense(attention_name, input);
  const int rank = query.dim();
  const int batch_dim = options_.batch_first ? 0 : 1;
  const Shape widths{embed_dim_, options_.kdim.value_or(embed_dim_),
                     options_.vdim.value_or(embed_dim_)};
  if ((rank != 2 && rank != 3) || key.dim() != rank || value.dim() != rank ||
      key.shape().slice(0, rank - 1) != value.shape().slice(0, rank - 1) ||
      (rank == 3 && query.size(batch_dim) != key.size(batch_dim)) ||
      Shape{query.size(-1), key.size(-1), value.size(-1)} != widths) {
    fail(
        "{}: expected a query, key and value {} or [length, width] with widths {}, one batch and "
        "as "
        "many values as keys, but got {}, {} and {}",
        attention_name, options_.batch_first ? "[batch, length, width]" : "[length, batch, width]",
        widths, query.shape(), key.shape(), value.shape());
  }
  const std::int64_t width = embed_dim_ / heads_;
  const auto split_heads = [&](V x) {
    if (rank == 2) return x.reshape({1, x.size(0), heads_, width}).transpose(1, 2);
    return x.reshape({x.size(0), x.size(1), heads_, width})
        .permute({batch_dim, 2, 1 - batch_dim, 3});
  };
  const Variables projected = project({query, key, value});
  Call call{split_heads(projected[0]), split_heads(projected[1]), split_heads(projected[2]), {}};
  const Shape scores{call.query.size(0), heads_, call.query.size(2), call.key.size(2)};
  call.options = {.attn_mask = merged(masks, scores, rank == 3, query.dtype()),
                  .dropout_p = is_training() ? options_.dropout : 0,
                  .is_causal = masks.is_causal};
  if (bias_k.defined())
    call.append(bias_k.reshape({heads_, 1, width}), bias_v.reshape({heads_, 1, width}));
  if (options_.add_zero_attn) {
    const Variable zero = zeros({}, {query.dtype(), query.device()});
    call.append(zero, zero);
  }
  return call;
}

Variable MultiheadAttention::joined(const Variable& heads, bool is_batched) const {
  const Dims order = is_batched && !options_.batch_first ? Dims{2, 0, 1, 3} : Dims{0, 2, 1, 3};
  const Variable rows = heads.permute(order).flatten(2);
  return out_proj(is_batched ? rows : rows.squeeze(0));
}

Variable MultiheadAttention::operator()(const Variable& query, const Variable& key,
                                        const Variable& value, const AttentionMasks& masks) const {
  const auto forward = [&](V q, V k, V v) {
    const Call call = prepare(q, k, v, masks);
    return joined(scaled_dot_product_attention(call.query, call.key, call.value, call.options),
                  q.dim() == 3);
  };
  return with_hooks(forward, query, key, value);
}

OutputAndWeights MultiheadAttention::with_weights(const Variable& query, const Variable& key,
                                                  const Variable& value,
                                                  const AttentionMasks& masks,
                                                  bool average_attn_weights) const {
  Variable shown;
  const auto forward = [&](V q, V k, V v) {
    const Call call = prepare(q, k, v, masks);
    const bool is_batched = q.dim() == 3;
    const Variable weights = detail::attention_weights(call.query, call.key, call.options);
    shown = average_attn_weights ? weights.mean(1) : weights;
    if (!is_batched) shown = shown.squeeze(0);
    return joined(detail::weighted_values(weights, call.value), is_batched);
  };
  const Variable output = with_hooks(forward, query, key, value);
  return {output, shown};
}

}  // namespace ember::nn
