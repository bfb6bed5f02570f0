#include "framework/nn/embedding.hpp"

#include "framework/nn/init.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/lookup.hpp"

namespace ember::nn {
namespace {

template <class Options>
Variable new_table(const char* module, std::int64_t rows, std::int64_t width,
                   const Options& options) {
  Variable table = detail::new_leaf(module, {rows, width}, {options.dtype, options.device});
  const detail::Lookup lookup(module, table, options.padding_idx, false, false);
  init::normal_(table, 0, 1);
  if (options.padding_idx) table[lookup.padding] = 0;
  return table;
}

}  // namespace

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : weight(parameter("weight", new_table("Embedding", num_embeddings, embedding_dim, options))),
      options_{.padding_idx = options.padding_idx,
               .scale_grad_by_freq = options.scale_grad_by_freq,
               .sparse = options.sparse} {}

Variable Embedding::operator()(const Variable& ids) const {
  return embedding(ids, weight, options_);
}

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim,
                           const EmbeddingBagOptions& options)
    : weight(
          parameter("weight", new_table("EmbeddingBag", num_embeddings, embedding_dim, options))),
      options_{.scale_grad_by_freq = options.scale_grad_by_freq,
               .mode = options.mode,
               .sparse = options.sparse,
               .include_last_offset = options.include_last_offset,
               .padding_idx = options.padding_idx} {}

Variable EmbeddingBag::operator()(const Variable& ids, const Variable& offsets,
                                  const Variable& per_sample_weights) const {
  ember::EmbeddingBagOptions options = options_;
  options.per_sample_weights = per_sample_weights;
  return embedding_bag(ids, weight, offsets, options);
}

}  // namespace ember::nn
