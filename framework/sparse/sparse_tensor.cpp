#include "framework/sparse/sparse_tensor.hpp"

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

SparseTensor SparseTensor::zeros(const Shape& shape, int sparse_dim, DType dtype, Device device) {
  auto pattern =
      make_ref<Pattern>(shape, Tensor::empty({sparse_dim, 0}, DType::int64, device), true);
  return {pattern, Tensor::empty(pattern->values_shape(), dtype, device)};
}

Tensor SparseTensor::rows() const {
  return reshaped(values, {pattern->nnz(), pattern->dense_shape().numel()});
}

Ref<Pattern> checked_pattern(const char* operation, const Tensor& indices, const Shape& shape) {
  if (indices.dtype() != DType::int64 && indices.dtype() != DType::int32) {
    fail("{}: indices must be int64 or int32, but are {}", operation, indices.dtype());
  }
  if (indices.dim() != 2 || indices.size(0) < 1 || indices.size(0) > shape.size()) {
    fail(
        "{}: indices must have shape [sparse_dim, nnz], with sparse_dim from 1 to {} for shape {}, "
        "but have shape {}",
        operation, shape.size(), shape, indices.shape());
  }
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("{}: shape {} has a negative extent", operation, shape);
  }
  const Tensor own = Tensor::empty(indices.shape(), DType::int64, indices.device());
  copy_into(indices, own);
  for (int dim = 0; dim < own.size(0); ++dim) {
    if (const auto bad =
            backend_for(own).find_bad_index(own.select(0, dim), {.high = shape[dim]})) {
      fail("{}: index {} of entry {} is outside dimension {} of shape {}", operation, bad->value,
           bad->position, dim, shape);
    }
  }
  return make_ref<Pattern>(shape, own, false);
}

Tensor block_numbers(const Pattern& pattern) {
  Tensor numbers = pattern.indices.select(0, 0);
  for (int dim = 1; dim < pattern.sparse_dim(); ++dim) {
    const Tensor next = numbers.empty_like(DType::int64);
    map_into(next, Map::add_scaled, {pattern.indices.select(0, dim), numbers, pattern.shape[dim]});
    numbers = next;
  }
  return numbers;
}

Tensor as_blocks(const Tensor& dense, const Pattern& pattern) {
  return reshaped(dense, {pattern.sparse_shape().numel(), pattern.dense_shape().numel()});
}

}  // namespace ember::detail
