// Products with 8-bit weights. With few rows of input the weights stream from memory once, and
// become floats only in registers. More rows go to cuBLAS.

#include <bit>

#include "framework/backend/common/dequantized_product.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/dequantize.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/backend/plans/quantized.hpp"

namespace ember::detail::cuda {
namespace {

/// A QuantizedMatrix as a kernel's argument.
class QuantizedRows {
 public:
  explicit QuantizedRows(const QuantizedMatrix& matrix)
      : codes_(matrix.codes.data<const std::uint8_t>()),
        scale_offset_(matrix.scale_offset.data<const float>()),
        columns_(matrix.codes.size(1)),
        groups_(matrix.scale_offset.size(1)),
        group_bits_(std::countr_zero(static_cast<std::uint64_t>(matrix.group_size))) {}

  [[nodiscard]] __device__ std::int64_t columns() const { return columns_; }

  /// The weights from `column` on, which is a multiple of `lanes`.
  template <int lanes>
  [[nodiscard]] __device__ Packet<float, lanes> at(std::int64_t row, std::int64_t column) const {
    static_assert(least_group_size % lanes == 0);
    return dequantize_lanes(
        load<std::uint8_t, lanes>(codes_ + row * columns_ + column, columns_ - column),
        scale_offset_ + 2 * (row * groups_ + (column >> group_bits_)));
  }

 private:
  const std::uint8_t* codes_;
  const float* scale_offset_;
  std::int64_t columns_;
  std::int64_t groups_;
  int group_bits_;
};

template <class S>
void launch_dequantize(Queue& queue, const QuantizedMatrix& matrix, const Tensor& out) {
  constexpr int lanes = lanes_of<S>;
  const QuantizedRows weight(matrix);
  const FastDivmod packets(ceil_div(out.size(1), lanes));
  S* const result = out.data<S>();
  for_each(queue, out.size(0) * packets.value(), [=] __device__(std::int64_t i) {
    const auto [row, packet] = packets.divide(i);
    const std::int64_t column = packet * lanes;
    store(weight.at<lanes>(row, column), result + row * weight.columns() + column,
          weight.columns() - column);
  });
}

/// The weights that a thread loads at once.
constexpr int dot_lanes = 8;

/// Computes up to `most_rows` rows of the result. Each row of a block takes one feature.
template <class S, int most_rows>
__global__ void quantized_dots_kernel(const S* __restrict__ input, const QuantizedRows weight,
                                      const S* __restrict__ bias, S* __restrict__ out, int rows,
                                      std::int64_t features) {
  const std::int64_t columns = weight.columns();
  for_each_line_of_row(features, [&](std::int64_t feature, bool in_bounds) {
    float sums[most_rows] = {};
#pragma unroll 2
    for (std::int64_t column = std::int64_t{threadIdx.x} * dot_lanes; column < columns;
         column += std::int64_t{blockDim.x} * dot_lanes) {
      const std::int64_t count = columns - column;
      const auto weights = weight.at<dot_lanes>(feature, column);
#pragma unroll
      for (int row = 0; row < most_rows; ++row) {
        if (row >= rows) continue;
        const auto inputs = load<float, dot_lanes>(input + row * columns + column, count);
#pragma unroll
        for (int i = 0; i < dot_lanes; ++i) {
          if (i < count) sums[row] = fmaf(weights[i], inputs[i], sums[row]);
        }
      }
    }
#pragma unroll
    for (int row = 0; row < most_rows; ++row) {
      if (row >= rows) continue;
      const float dot = block_x_reduce(sums[row], Plus());
      if (in_bounds && threadIdx.x == 0)
        out[row * features + feature] = cast<S>(bias != nullptr ? dot + widen(bias[feature]) : dot);
    }
  });
}

}  // namespace

void CudaBackend::dequantize(const QuantizedMatrix& matrix, const Tensor& out) {
  dispatch_floating("dequantize", out.dtype(),
                    [&]<class S>() { launch_dequantize<S>(queue_, matrix, out); });
}

void CudaBackend::quantized_linear(const Tensor& input, const QuantizedMatrix& weight,
                                   const Tensor& bias, const Tensor& out) {
  static constexpr int most_streamed_rows = 4;
  constexpr std::int64_t block_elements = 1 << 25;
  if (out.numel() == 0) return;
  if (input.size(0) > most_streamed_rows || input.dtype() == DType::float64)
    return multiply_dequantized(input, weight, bias, out, block_elements);

  dispatch_floating("quantized_linear", out.dtype(), [&]<class S>() {
    if constexpr (std::same_as<Widened<S>, float>) {
      const auto rows = static_cast<int>(out.size(0));
      // Four packets for each thread, or it would spend its time on the reduction.
      const Grid grid = grid_for_lines(out.size(1), ceil_div(input.size(1), 4 * dot_lanes));
      launch(queue_,
             rows == 1 ? quantized_dots_kernel<S, 1> : quantized_dots_kernel<S, most_streamed_rows>,
             grid, input.data<const S>(), QuantizedRows(weight), bias.data_or_null<const S>(),
             out.data<S>(), rows, out.size(1));
    }
  });
}

}  // namespace ember::detail::cuda
