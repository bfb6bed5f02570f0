#pragma once

// What GPT-2 and Llama share.

#include <ember.hpp>

#include <cstdint>
#include <vector>

namespace example {

/// The keys and values of the tokens that one layer has seen, so that it need not see them again.
struct KeyValueCache {
  ember::Variable keys;  ///< [batch, heads, capacity, head width]
  ember::Variable values;
  std::int64_t length = 0;  ///< lowering it forgets the last tokens
};

/// Each token gathers from those up to itself, and from those in the cache, which it joins. It
/// takes [batch, length, heads, head width], where keys and values may have fewer heads, and gives
/// [batch, length, heads * head width].
[[nodiscard]] ember::Variable causal_attention(const ember::Variable& query,
                                               const ember::Variable& key,
                                               const ember::Variable& value, KeyValueCache* cache,
                                               double dropout);

/// A transformer that scores the next token.
class Decoder : public ember::nn::Module {
 public:
  /// One for each layer. It starts empty.
  using Cache = std::vector<KeyValueCache>;

  /// For `ids` [batch, length], the scores [batch, length, vocabulary] of the token after each.
  [[nodiscard]] ember::Variable operator()(const ember::Variable& ids) const;
  /// The scores [batch, vocabulary] of the token after `ids`, which follow those in the cache, and
  /// are added to it.
  [[nodiscard]] ember::Variable next(const ember::Variable& ids, Cache& cache) const;

  /// The vectors [batch, length, width] that `scores` takes. There need be no cache.
  [[nodiscard]] virtual ember::Variable features(const ember::Variable& ids,
                                                 Cache* cache) const = 0;
  [[nodiscard]] virtual ember::Variable scores(const ember::Variable& features) const = 0;

  /// The most tokens that it sees at once.
  [[nodiscard]] virtual std::int64_t context() const = 0;
  [[nodiscard]] virtual ember::Device device() const = 0;
};

}  // namespace example
