#pragma once

// Layers whose weights take one byte each and are not trained: for serving, and as the frozen base
// under LoRA adapters. A weight is `code * scale + offset`, within half a scale of the original.
// `Module::to` leaves the scales and offsets in float32.

#include <cstdint>
#include <optional>

#include "framework/nn/embedding.hpp"
#include "framework/nn/linear.hpp"

namespace ember {
namespace detail {
struct QuantizedWeight;
}  // namespace detail

namespace nn {

/// The options of `QuantizedLinear::from_float`.
struct QuantizeOptions {
  /// How many neighbours in a row of the weight share a scale and an offset: a power of two from 16
  /// on. A row's last group may be shorter.
  std::int64_t group_size = 128;
};

/// The options of `QuantizedLinear`.
struct QuantizedLinearOptions {
  bool bias = true;
  std::int64_t group_size = QuantizeOptions().group_size;
  Device device = {};
};

/// A `Linear` with 8-bit weights. The result has the dtype of the input, and gradients pass through
/// to the input.
class QuantizedLinear : public detail::HookedLayer {
 public:
  /// A layer of zeros, to load a state into.
  QuantizedLinear(std::int64_t in_features, std::int64_t out_features,
                  const QuantizedLinearOptions& options = {});
  /// Refuses weights that are not finite. It shares nothing with `layer`.
  [[nodiscard]] static QuantizedLinear from_float(const Linear& layer,
                                                  const QuantizeOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;
  /// The weight that the codes stand for: [out_features, in_features].
  [[nodiscard]] Variable dequantize(DType dtype = DType::float32) const;

  Variable& codes;         ///< uint8 [out_features, in_features]
  Variable& scale_offset;  ///< float32 [out_features, groups, 2]
  Variable& bias;          ///< a buffer [out_features], or undefined

 private:
  QuantizedLinear(const detail::QuantizedWeight& weight, bool has_bias);

  std::int64_t group_size_;
};

/// As for `embedding_bag`.
struct QuantizedEmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = {};
  Device device = {};
  DType dtype = DType::float32;  ///< of the results, which `Module::to` changes
};

/// An `EmbeddingBag` with 8-bit weights, and a scale and an offset for each row.
class QuantizedEmbeddingBag : public detail::HookedLayer {
 public:
  /// A table of zeros, to load a state into.
  QuantizedEmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim,
                        const QuantizedEmbeddingBagOptions& options = {});
  /// Takes the options of `table`, and applies its `max_norm` to every row at once. Refuses weights
  /// that are not finite. It shares nothing with `table`.
  [[nodiscard]] static QuantizedEmbeddingBag from_float(const EmbeddingBag& table);

  /// The `per_sample_weights` may be any floats, and get a gradient.
  [[nodiscard]] Variable operator()(const Variable& ids, const Variable& offsets = {},
                                    const Variable& per_sample_weights = {}) const;
  /// The table that the codes stand for: [num_embeddings, embedding_dim].
  [[nodiscard]] Variable dequantize(DType dtype = DType::float32) const;

  Variable& codes;         ///< uint8 [num_embeddings, embedding_dim]
  Variable& scale_offset;  ///< float32 [num_embeddings, 1, 2]

 private:
  QuantizedEmbeddingBag(const detail::QuantizedWeight& table,
                        const QuantizedEmbeddingBagOptions& options);

  Variable& result_like_;  ///< empty: a buffer, so that its dtype follows `Module::to`
  ember::EmbeddingBagOptions options_;
};

}  // namespace nn
}  // namespace ember
