#include "framework/nn/embedding.hpp"

#include "framework/nn/init.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/nn/lookup.hpp"

namespace ember::nn {
namespace {

/// The table, once it and the padding row are known to fit together.
template <class Options>
Variable checked(const char* module, const Variable& table, const Options& options) {
  (void)detail::Lookup(module, table, options.padding_idx, false, false);
  return table.detach();
}

template <class Options>
Variable new_table(const char* module, std::int64_t rows, std::int64_t width,
                   const Options& options) {
  Variable table = checked(
      module, detail::new_leaf(module, {rows, width}, {options.dtype, options.device}), options);
  init::normal_(table);
  if (options.padding_idx) table[*options.padding_idx] = 0;
  return table;
}

}  // namespace

Embedding::Embedding(const Variable& table, const EmbeddingOptions& options)
    : weight(parameter("weight", table)),
      options_{options.padding_idx, options.max_norm, options.norm_type, options.scale_grad_by_freq,
               options.sparse} {}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : Embedding(new_table("Embedding", num_embeddings, embedding_dim, options), options) {}

Embedding Embedding::from_pretrained(const Variable& table, Freeze freeze,
                                     const EmbeddingOptions& options) {
  Embedding module(checked("Embedding", table, options), options);
  module.weight.requires_grad_(freeze == Freeze::no);
  return module;
}

Variable Embedding::operator()(const Variable& ids) const {
  return with_hooks([&](const Variable& in) { return embedding(in, weight, options_); }, ids);
}

EmbeddingBag::EmbeddingBag(const Variable& table, const EmbeddingBagOptions& options)
    : weight(parameter("weight", table)),
      options_{.max_norm = options.max_norm,
               .norm_type = options.norm_type,
               .scale_grad_by_freq = options.scale_grad_by_freq,
               .mode = options.mode,
               .sparse = options.sparse,
               .include_last_offset = options.include_last_offset,
               .padding_idx = options.padding_idx} {}

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim,
                           const EmbeddingBagOptions& options)
    : EmbeddingBag(new_table("EmbeddingBag", num_embeddings, embedding_dim, options), options) {}

EmbeddingBag EmbeddingBag::from_pretrained(const Variable& table, Freeze freeze,
                                           const EmbeddingBagOptions& options) {
  EmbeddingBag module(checked("EmbeddingBag", table, options), options);
  module.weight.requires_grad_(freeze == Freeze::no);
  return module;
}

Variable EmbeddingBag::operator()(const Variable& ids, const Variable& offsets,
                                  const Variable& per_sample_weights) const {
  const auto forward = [&](const Variable& rows, const Variable& starts, const Variable& factors) {
    ember::EmbeddingBagOptions options = options_;
    options.per_sample_weights = factors;
    return embedding_bag(rows, weight, starts, options);
  };
  return with_hooks(forward, ids, offsets, per_sample_weights);
}

}  // namespace ember::nn
