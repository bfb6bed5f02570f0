#pragma once

// Strided tensors of any dtype, a packet at a time.

#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cuda {

/// A LoopPlan whose innermost axis is cut into strips of `lanes` elements.
template <int operands, int lanes>
class Strips {
 public:
  using Offsets = typename OffsetCalculator<operands>::Offsets;

  struct Strip {
    Offsets offsets;
    int count;
  };

  explicit Strips(const LoopPlan& plan)
      : rows_(plan, 1),
        width_(plan.axes[0].extent),
        per_row_(ceil_div(width_, lanes)),
        count_(plan.count(1) * per_row_.value()),
        is_flat_(plan.rank == 1) {
    std::copy_n(plan.axes[0].strides.begin(), operands, strides_.begin());
  }

  [[nodiscard]] __host__ __device__ std::int64_t count() const { return count_; }
  /// Between the elements of a strip.
  [[nodiscard]] __device__ std::int64_t stride(int operand) const { return strides_[operand]; }

  [[nodiscard]] __device__ Strip at(std::int64_t number) const {
    Offsets offsets = {};
    if (!is_flat_) {
      const auto [row, column] = per_row_.divide(number);
      offsets = rows_.at(row);
      number = column;
    }
    const std::int64_t first = number * lanes;
#pragma unroll
    for (int k = 0; k < operands; ++k) offsets[k] += first * strides_[k];
    return {offsets, width_ - first < lanes ? static_cast<int>(width_ - first) : lanes};
  }

 private:
  OffsetCalculator<operands> rows_;
  std::int64_t width_;
  FastDivmod per_row_;
  std::int64_t count_;
  Offsets strides_ = {};
  bool is_flat_;
};

/// `load` for a dtype that is known only at run time. One copy serves all kernels of a file.
template <class T, int lanes>
__device__ __noinline__ Packet<T, lanes> load_any(const void* data, DType dtype,
                                                  std::int64_t offset, int count,
                                                  std::int64_t stride) {
  const auto read = [&](auto element) {
    return load<T, lanes>(static_cast<const decltype(element)*>(data) + offset, count, stride);
  };
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return read(std::uint8_t{});
    case DType::int32: return read(std::int32_t{});
    case DType::int64: return read(std::int64_t{});
    case DType::float16: return read(Float16{});
    case DType::bfloat16: return read(BFloat16{});
    case DType::float32: return read(float{});
    default: return read(double{});
  }
}

template <class T, int lanes>
__device__ __noinline__ void store_any(Packet<T, lanes> values, void* data, DType dtype,
                                       std::int64_t offset, int count, std::int64_t stride) {
  const auto write = [&](auto element) {
    store(values, static_cast<decltype(element)*>(data) + offset, count, stride);
  };
  switch (dtype) {
    case DType::boolean: return write(bool{});
    case DType::uint8: return write(std::uint8_t{});
    case DType::int32: return write(std::int32_t{});
    case DType::int64: return write(std::int64_t{});
    case DType::float16: return write(Float16{});
    case DType::bfloat16: return write(BFloat16{});
    case DType::float32: return write(float{});
    default: return write(double{});
  }
}

/// A tensor's elements as `Widened<S>`. Where they are stored as `S` the access is inline, and
/// otherwise it is a call.
template <class S>
class Elements {
 public:
  using Values = Packet<Widened<S>, lanes_of<S>>;

  Elements() = default;
  explicit Elements(const Tensor& tensor) : data_(tensor.bytes()), dtype_(tensor.dtype()) {}
  /// Not to be written, so what is known of it stays.
  [[nodiscard]] static Elements of_input(const Tensor& tensor) {
    Elements input;
    input.data_ = const_cast<std::byte*>(tensor.address());
    input.dtype_ = tensor.dtype();
    return input;
  }

  [[nodiscard]] __device__ bool defined() const { return data_ != nullptr; }

  [[nodiscard]] __device__ Values read(std::int64_t offset, int count, std::int64_t stride) const {
    if (dtype_ != dtype_of<S>)
      return load_any<Widened<S>, lanes_of<S>>(data_, dtype_, offset, count, stride);
    return load<Widened<S>, lanes_of<S>>(static_cast<const S*>(data_) + offset, count, stride);
  }

  __device__ void write(const Values& values, std::int64_t offset, int count,
                        std::int64_t stride) const {
    if (dtype_ != dtype_of<S>) return store_any(values, data_, dtype_, offset, count, stride);
    store(values, static_cast<S*>(data_) + offset, count, stride);
  }

 private:
  void* data_ = nullptr;
  DType dtype_ = dtype_of<S>;
};

}  // namespace ember::detail::cuda
