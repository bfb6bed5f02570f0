#pragma once

#include <cstdint>

#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Which entries a sparse tensor stores. It never changes, so tensors share it freely.
struct Pattern : RefCounted, SmallObject {
  Pattern(const Shape& full_shape, Tensor stored, bool is_coalesced)
      : shape(full_shape), indices(std::move(stored)), coalesced(is_coalesced || nnz() <= 1) {}
  static void destroy(Pattern* pattern) { delete pattern; }

  [[nodiscard]] int sparse_dim() const { return static_cast<int>(indices.size(0)); }
  [[nodiscard]] std::int64_t nnz() const { return indices.size(1); }
  [[nodiscard]] Shape sparse_shape() const { return shape.slice(0, sparse_dim()); }
  [[nodiscard]] Shape dense_shape() const { return shape.slice(sparse_dim(), shape.size()); }
  [[nodiscard]] Shape values_shape() const { return join({nnz()}, dense_shape()); }

  const Shape shape;
  const Tensor indices;  ///< contiguous int64 [sparse_dim, nnz], within the shape
  const bool coalesced;  ///< sorted, without repeats
};

/// A hybrid COO tensor: each stored index selects a dense block. Repeated indices add up.
struct SparseTensor {
  Ref<Pattern> pattern;
  Tensor values;  ///< contiguous [nnz, dense dimensions...]

  /// Stores nothing.
  [[nodiscard]] static SparseTensor zeros(const Shape& shape, int sparse_dim, DType dtype,
                                          Device device);

  /// The values as [nnz, elements per block].
  [[nodiscard]] Tensor rows() const;
};

/// Checks and copies a caller's indices.
[[nodiscard]] Ref<Pattern> checked_pattern(const char* operation, const Tensor& indices,
                                           const Shape& shape);

/// For each entry, the row-major position of its block within the dense equal: int64 [nnz].
[[nodiscard]] Tensor block_numbers(const Pattern& pattern);

/// A dense tensor of the pattern's shape as [blocks, elements per block]; a view where possible.
[[nodiscard]] Tensor as_blocks(const Tensor& dense, const Pattern& pattern);

}  // namespace ember::detail
