#pragma once

// One batch item's matrices in the tensors of attention.

#include <concepts>
#include <cstdint>

#include "framework/backend/cpu/gemm/copy_kernels.hpp"
#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/cpu/rows/prefetch.hpp"
#include "framework/backend/plans/window.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cpu {

inline std::int64_t item_offset(const Tensor& tensor, std::int64_t item) {
  std::int64_t offset = 0;
  for (int dim = tensor.dim() - 3; dim >= 0 && item > 0; --dim) {
    offset += item % tensor.size(dim) * tensor.stride(dim);
    item /= tensor.size(dim);
  }
  return offset;
}

/// A tensor's matrix for one item of the batch; null if it is undefined.
template <class T>
Matrix<T> matrix_of(const Tensor& tensor, std::int64_t item) {
  if (!tensor.defined() || tensor.numel() == 0) return {};
  return {tensor.data<T>() + item_offset(tensor, item), tensor.stride(-2), tensor.stride(-1)};
}

/// An item's matrix in a tensor whose dtype is known only at run time. Where another type is
/// wanted, rows pass through `room`.
class ItemRows {
 public:
  ItemRows() = default;
  ItemRows(const Tensor& tensor, std::int64_t item)
      : dtype_(tensor.dtype()), width_(tensor.size(-1)), stride_(tensor.stride(-2)) {
    if (width_ > 0) data_ = tensor.bytes() + item_offset(tensor, item) * size_of(dtype_);
  }

  template <class T>
  [[nodiscard]] Matrix<const T> read(std::int64_t first, std::int64_t count, T* room) const {
    const Matrix<T> result = target(first, room);
    if constexpr (std::same_as<T, float>) {
      if_narrow([&]<class S>() {
        copy_kernels<S>().widen(as<const S>().from(first, 0), result, count, width_);
      });
    }
    return result.as_input();
  }

  /// Where to compute the rows from `first` on, for `write`.
  template <class T>
  [[nodiscard]] Matrix<T> target(std::int64_t first, T* room) const {
    return dtype_ == dtype_of<T> ? as<T>().from(first, 0) : Matrix<T>{room, width_};
  }

  template <class T>
  void write(std::int64_t first, std::int64_t count, Matrix<T> computed) const {
    if constexpr (std::same_as<T, float>) {
      if_narrow([&]<class S>() {
        copy_kernels<S>().narrow(computed.as_input(), as<S>().from(first, 0), count, width_);
      });
    }
  }

  /// Rows with gaps between them defeat the processor's own prefetcher.
  [[gnu::always_inline]] void prefetch(IndexRange rows) const {
    const std::int64_t size = size_of(dtype_);
    for (std::int64_t i = rows.begin; stride_ > width_ && i < rows.end; ++i)
      prefetch_row(data_ + i * stride_ * size, width_ * size);
  }

 private:
  template <class S>
  [[nodiscard]] Matrix<S> as() const {
    return {reinterpret_cast<S*>(data_), stride_};
  }

  template <class Body>
  void if_narrow(Body body) const {
    if (width_ == 0) return;
    if (dtype_ == DType::float16) body.template operator()<Float16>();
    if (dtype_ == DType::bfloat16) body.template operator()<BFloat16>();
  }

  DType dtype_ = DType::float32;
  std::int64_t width_ = 0;
  std::int64_t stride_ = 0;
  std::byte* data_ = nullptr;
};

}  // namespace ember::detail::cpu
