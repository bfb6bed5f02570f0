#pragma once

#include <cstdint>
#include <optional>

#include "framework/nn/module.hpp"
#include "framework/ops/embedding.hpp"

namespace ember::nn {

/// As for `embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};
  std::optional<double> max_norm = {};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  bool sparse = false;
  Device device = {};
  DType dtype = DType::float32;
};

/// Whether `from_pretrained` keeps the table from being trained.
enum class Freeze : bool { no, yes };

/// A table of vectors, looked up by id. It starts standard normal, with the padding row at zero.
class Embedding : public detail::HookedLayer {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});
  /// Shares the elements of `table` [rows, width], whose dtype and device it takes too.
  [[nodiscard]] static Embedding from_pretrained(const Variable& table, Freeze freeze = Freeze::yes,
                                                 const EmbeddingOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& ids) const;

  Variable& weight;  ///< [num_embeddings, embedding_dim]

 private:
  Embedding(const Variable& table, const EmbeddingOptions& options);

  ember::EmbeddingOptions options_;
};

/// As for `embedding_bag`.
struct EmbeddingBagOptions {
  std::optional<double> max_norm = {};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  BagMode mode = BagMode::mean;
  bool sparse = false;
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = {};
  Device device = {};
  DType dtype = DType::float32;
};

/// A table of vectors, of which it reduces bags. It starts as an `Embedding` does.
class EmbeddingBag : public detail::HookedLayer {
 public:
  EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim,
               const EmbeddingBagOptions& options = {});
  /// Shares the elements of `table` [rows, width], whose dtype and device it takes too.
  [[nodiscard]] static EmbeddingBag from_pretrained(const Variable& table,
                                                    Freeze freeze = Freeze::yes,
                                                    const EmbeddingBagOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& ids, const Variable& offsets = {},
                                    const Variable& per_sample_weights = {}) const;

  Variable& weight;  ///< [num_embeddings, embedding_dim]

 private:
  friend class EmbeddingBagCollection;
  friend class QuantizedEmbeddingBag;

  EmbeddingBag(const Variable& table, const EmbeddingBagOptions& options);

  ember::EmbeddingBagOptions options_;
};

}  // namespace ember::nn
