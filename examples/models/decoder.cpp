#include "decoder.hpp"

namespace example {

using namespace ember;

namespace {

/// Writes `fresh` after the first `length` tokens of `kept`, and returns them all. The room
/// doubles as it is needed, since a model's whole context can take gigabytes.
Variable remembered(Variable& kept, std::int64_t length, const Variable& fresh) {
  const std::int64_t total = length + fresh.size(2);
  if (!kept.defined() || kept.size(2) < total) {
    const Variable larger = empty({fresh.size(0), fresh.size(1), 2 * total, fresh.size(3)},
                                  {.dtype = fresh.dtype(), .device = fresh.device()});
    if (length > 0) larger.narrow(2, 0, length) = kept.narrow(2, 0, length);
    kept = larger;
  }
  kept.narrow(2, length, fresh.size(2)) = fresh;
  return kept.narrow(2, 0, total);
}

}  // namespace

Variable causal_attention(const Variable& query, const Variable& key, const Variable& value,
                          KeyValueCache* cache, double dropout) {
  Variable keys = key.transpose(1, 2);
  Variable values = value.transpose(1, 2);
  if (cache != nullptr) {
    keys = remembered(cache->keys, cache->length, keys);
    values = remembered(cache->values, cache->length, values);
    cache->length = keys.size(2);
  }
  const std::int64_t length = query.size(1);
  AttentionOptions options{.dropout_p = dropout, .enable_gqa = key.size(2) != query.size(2)};
  if (length > 1) {  // a lone query sees every key
    options.is_causal = true;
    options.causal_offset = keys.size(2) - length;
  }
  return scaled_dot_product_attention(query.transpose(1, 2), keys, values, options)
      .transpose(1, 2)
      .reshape({query.size(0), length, -1});
}

Variable Decoder::operator()(const Variable& ids) const { return scores(features(ids, nullptr)); }

Variable Decoder::next(const Variable& ids, Cache& cache) const {
  const NoGrad no_grad;
  return scores(features(ids, &cache).select(1, -1));
}

}  // namespace example
