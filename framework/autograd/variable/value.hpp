#pragma once

#include <utility>

#include "framework/sparse/sparse_tensor.hpp"

namespace ember::detail {

/// What a gradient must match: a value's metadata.
struct Signature {
  Shape shape;
  Ref<Pattern> pattern;
  DType dtype;
  Device device;
};

/// A dense or a sparse tensor.
struct Value {
  Value() = default;
  Value(Tensor&& dense) : tensor(std::move(dense)) {}
  Value(const Tensor& dense) : tensor(dense) {}
  Value(SparseTensor sparse)
      : tensor(std::move(sparse.values)), pattern(std::move(sparse.pattern)) {}

  [[nodiscard]] bool is_sparse() const { return static_cast<bool>(pattern); }
  [[nodiscard]] const Shape& shape() const { return pattern ? pattern->shape : tensor.shape(); }
  [[nodiscard]] SparseTensor sparse() const { return {pattern, tensor}; }
  [[nodiscard]] Signature signature() const {
    return {shape(), pattern, tensor.dtype(), tensor.device()};
  }

  /// The same pattern, if any, with other elements.
  [[nodiscard]] Value with(Tensor elements) const {
    Value other(std::move(elements));
    other.pattern = pattern;
    return other;
  }

  Tensor tensor;         ///< all the elements, or the stored ones
  Ref<Pattern> pattern;  ///< null when dense
};

}  // namespace ember::detail
