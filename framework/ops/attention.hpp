#pragma once

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"
#include "framework/core/random.hpp"

namespace ember {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// It broadcasts to [..., queries, keys]. Bools say which keys a query may see, and floats are
  /// added to the scores.
  Variable attn_mask = {};
  double dropout_p = 0;              ///< the chance that a weight is dropped, in any mode
  bool is_causal = false;            ///< query i sees only the keys up to `i + causal_offset`
  std::optional<double> scale = {};  ///< by default `1 / sqrt(width)`
  /// Key and value may have fewer heads, in dimension -3: each serves a run of the query's.
  bool enable_gqa = false;
  std::int64_t causal_offset = 0;  ///< how many keys come before the first query, as in a cache
  Generator* generator = nullptr;
};

/// `softmax(scale * query @ key^T) @ value`, for `query` [..., queries, width], `key` [..., keys,
/// width] and `value` [..., keys, out_width], whose batch dimensions broadcast. The weights are
/// never stored. A query that may see no key gets zeros.
[[nodiscard]] Variable scaled_dot_product_attention(const Variable& query, const Variable& key,
                                                    const Variable& value,
                                                    const AttentionOptions& options = {});

namespace detail {

/// The weights [..., queries, keys] that it would apply, after dropout. Arguments are unchecked.
[[nodiscard]] Variable attention_weights(const Variable& query, const Variable& key,
                                         const AttentionOptions& options);
/// `matmul(weights, value)`, but on the CPU a value that is not finite adds nothing without weight.
[[nodiscard]] Variable weighted_values(const Variable& weights, const Variable& value);

}  // namespace detail
}  // namespace ember
