#include "framework/nn/quantized.hpp"

#include "framework/autograd/grad_mode.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/nn/quantized.hpp"

namespace ember::nn {
namespace {

constexpr const char* quantized_linear_name = "QuantizedLinear";
constexpr const char* quantized_bag_name = "QuantizedEmbeddingBag";

/// A layer's weight can be assigned to, so it need not be what its constructor made.
Variable float_matrix(const char* module, const Variable& weight) {
  const detail::Tensor& matrix = detail::dense(module, weight);
  if (matrix.dim() != 2 || !is_floating(matrix.dtype())) {
    fail("{}: weight must be a float matrix, but is {} {}", module, matrix.dtype(), matrix.shape());
  }
  return weight.detach();
}

}  // namespace

QuantizedLinear::QuantizedLinear(const detail::QuantizedWeight& weight, bool has_bias)
    : codes(buffer("codes", weight.codes)),
      scale_offset(
          buffer("scale_offset", weight.scale_offset, {.keeps_dtype = true, .finite = true})),
      bias(buffer("bias",
                  has_bias ? zeros({codes.size(0)}, {.device = codes.device()}) : Variable())),
      group_size_(weight.group_size) {}

QuantizedLinear::QuantizedLinear(std::int64_t in_features, std::int64_t out_features,
                                 const QuantizedLinearOptions& options)
    : QuantizedLinear(detail::quantized_zeros(quantized_linear_name, out_features, in_features,
                                              options.group_size, options.device),
                      options.bias) {}

QuantizedLinear QuantizedLinear::from_float(const Linear& layer, const QuantizeOptions& options) {
  const Variable weight = float_matrix(quantized_linear_name, layer.weight);
  QuantizedLinear result(weight.size(1), weight.size(0),
                         {layer.bias.defined(), options.group_size, weight.device()});
  detail::quantize_into(quantized_linear_name, weight,
                        {result.codes, result.scale_offset, options.group_size});
  if (layer.bias.defined()) result.bias.copy_(layer.bias.detach());
  return result;
}

Variable QuantizedLinear::operator()(const Variable& x) const {
  return with_hooks(
      [&](const Variable& in) {
        return detail::quantized_linear(in, {codes, scale_offset, group_size_}, bias);
      },
      x);
}

Variable QuantizedLinear::dequantize(DType dtype) const {
  return detail::dequantize(quantized_linear_name, {codes, scale_offset, group_size_}, dtype);
}

QuantizedEmbeddingBag::QuantizedEmbeddingBag(const detail::QuantizedWeight& table,
                                             const QuantizedEmbeddingBagOptions& options)
    : codes(buffer("codes", table.codes)),
      scale_offset(
          buffer("scale_offset", table.scale_offset, {.keeps_dtype = true, .finite = true})),
      result_like_(buffer("result_like", empty({0}, {options.dtype, options.device}),
                          {.persistent = false})),
      options_{.mode = options.mode,
               .include_last_offset = options.include_last_offset,
               .padding_idx = options.padding_idx} {
  if (!is_floating(options.dtype)) detail::refuse_non_floating(quantized_bag_name, options.dtype);
  (void)detail::Lookup(quantized_bag_name, table.codes.shape(), options.device, options.padding_idx,
                       false);
}

QuantizedEmbeddingBag::QuantizedEmbeddingBag(std::int64_t num_embeddings,
                                             std::int64_t embedding_dim,
                                             const QuantizedEmbeddingBagOptions& options)
    : QuantizedEmbeddingBag(
          detail::quantized_zeros(quantized_bag_name, num_embeddings, embedding_dim,
                                  detail::whole_row, options.device),
          options) {}

QuantizedEmbeddingBag QuantizedEmbeddingBag::from_float(const EmbeddingBag& table) {
  Variable weight = float_matrix(quantized_bag_name, table.weight);
  if (detail::value_of(table.weight).tensor.shard() != nullptr)
    fail("{}: the table is sharded; take it from a checkpoint, which holds it whole",
         quantized_bag_name);
  const ember::EmbeddingBagOptions& given = table.options_;
  if (given.max_norm) {
    weight = weight.clone();
    detail::renormalise(quantized_bag_name, weight,
                        arange(weight.size(0), {.device = weight.device()}), given.max_norm,
                        given.norm_type);
  }
  QuantizedEmbeddingBag result(
      weight.size(0), weight.size(1),
      {given.mode, given.include_last_offset, given.padding_idx, weight.device(), weight.dtype()});
  detail::quantize_into(quantized_bag_name, weight,
                        {result.codes, result.scale_offset, detail::whole_row});
  return result;
}

Variable QuantizedEmbeddingBag::operator()(const Variable& ids, const Variable& offsets,
                                           const Variable& per_sample_weights) const {
  const auto forward = [&](const Variable& rows, const Variable& starts, const Variable& factors) {
    ember::EmbeddingBagOptions options = options_;
    options.per_sample_weights = factors;
    return detail::quantized_embedding_bag(rows, {codes, scale_offset, detail::whole_row}, starts,
                                           options)
        .to(result_like_.dtype());
  };
  return with_hooks(forward, ids, offsets, per_sample_weights);
}

Variable QuantizedEmbeddingBag::dequantize(DType dtype) const {
  return detail::dequantize(quantized_bag_name, {codes, scale_offset, detail::whole_row}, dtype);
}

}  // namespace ember::nn
