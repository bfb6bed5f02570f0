// Products with 8-bit weights. With few rows of input the weights stream from memory once, and
// become floats only in registers.

#include "framework/backend/plans/quantized.hpp"

#include <algorithm>

#include "framework/backend/common/dequantized_product.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/gemm/quantized.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/dequantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// A QuantizedMatrix as plain pointers.
struct QuantizedRows {
  explicit QuantizedRows(const QuantizedMatrix& matrix)
      : codes(matrix.codes.data<const std::uint8_t>()),
        scale_offset(matrix.scale_offset.data<const float>()),
        columns(matrix.codes.size(1)),
        groups(matrix.scale_offset.size(1)),
        group_size(matrix.group_size) {}

  [[nodiscard]] HWY_INLINE const float* pair_of(std::int64_t row, std::int64_t group) const {
    return scale_offset + 2 * (row * groups + group);
  }
  [[nodiscard]] HWY_INLINE std::int64_t end_of(std::int64_t group) const {
    return std::min(columns, (group + 1) * group_size);
  }

  const std::uint8_t* codes;
  const float* scale_offset;
  std::int64_t columns;
  std::int64_t groups;
  std::int64_t group_size;
};

template <class S>
void dequantize_rows(const QuantizedMatrix& matrix, std::int64_t begin, std::int64_t end, S* out) {
  using P = Pack<float>;
  const QuantizedRows weight(matrix);
  for (std::int64_t row = begin; row < end; ++row) {
    for (std::int64_t group = 0; group < weight.groups; ++group) {
      const P scale = weight.pair_of(row, group)[0];
      const P offset = weight.pair_of(row, group)[1];
      const std::int64_t stop = row * weight.columns + weight.end_of(group);
      for (std::int64_t i = row * weight.columns + group * weight.group_size; i < stop;
           i += P::lanes)
        store(load_dequantized(weight.codes + i, stop - i, scale, offset), out + i, stop - i);
    }
  }
}

/// The dot products of float32 rows with rows of weights. Each is summed in the same order however
/// they are tiled.
class QuantizedDots {
  using P = Pack<float>;

 public:
  QuantizedDots(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias,
                const Tensor& out)
      : weight_(weight),
        input_(input.data<const float>()),
        bias_(bias.data_or_null<const float>()),
        out_(out.data<float>()),
        rows_(out.size(0)),
        features_(out.size(1)) {}

  /// These features of the result, for every row.
  void run(std::int64_t begin, std::int64_t end) const {
    for (; begin + tile_features <= end; begin += tile_features) all_rows<tile_features>(begin);
    for (; begin < end; ++begin) all_rows<1>(begin);
  }

 private:
  static constexpr int tile_features = 4;
  static constexpr int tile_rows = HWY_TARGET == HWY_AVX2 ? 2 : 4;  ///< as registers allow
  static constexpr std::int64_t prefetch_bytes = 4096;

  template <int features, int rows = tile_rows>
  HWY_INLINE void all_rows(std::int64_t feature, std::int64_t row = 0) const {
    for (; row + rows <= rows_; row += rows) tile<rows, features>(row, feature);
    if constexpr (rows > 1) all_rows<features, rows / 2>(feature, row);
  }

  template <int rows, int features>
  HWY_NOINLINE void tile(std::int64_t row, std::int64_t feature) const {
    const std::int64_t columns = weight_.columns;
    const std::uint8_t* const codes = weight_.codes + feature * columns;
    const float* const input = input_ + row * columns;
    P sums[rows][features];
    for (std::int64_t group = 0, column = 0; group < weight_.groups; ++group) {
      P scales[features];
      P offsets[features];
      for (int f = 0; f < features; ++f) {
        scales[f] = weight_.pair_of(feature + f, group)[0];
        offsets[f] = weight_.pair_of(feature + f, group)[1];
      }
      const std::int64_t end = weight_.end_of(group);
      for (; column + P::lanes <= end; column += P::lanes) {
        // The tile's rows are one run of memory, which this follows at the pace of the loop.
        __builtin_prefetch(codes + features * column + prefetch_bytes);
        accumulate(input + column, codes + column, P::lanes, scales, offsets, sums);
      }
      if (HWY_UNLIKELY(column < end))
        accumulate(input + column, codes + column, end - column, scales, offsets, sums);
    }
    for (int r = 0; r < rows; ++r) {
      for (int f = 0; f < features; ++f) {
        const float dot = hn::GetLane(hn::SumOfLanes(P::Tag(), sums[r][f].raw));
        out_[(row + r) * features_ + feature + f] =
            bias_ != nullptr ? dot + bias_[feature + f] : dot;
      }
    }
  }

  template <int rows, int features>
  HWY_INLINE void accumulate(const float* input, const std::uint8_t* codes, std::int64_t count,
                             const P (&scales)[features], const P (&offsets)[features],
                             P (&sums)[rows][features]) const {
    const std::int64_t stride = weight_.columns;
    P inputs[rows];
    for (int r = 0; r < rows; ++r) inputs[r] = load(input + r * stride, count);
#pragma GCC unroll 4
    for (int f = 0; f < features; ++f) {
      const P weights = load_dequantized(codes + f * stride, count, scales[f], offsets[f]);
#pragma GCC unroll 4
      for (int r = 0; r < rows; ++r) sums[r][f] = mul_add(weights, inputs[r], sums[r][f]);
    }
  }

  QuantizedRows weight_;
  const float* input_;
  const float* bias_;
  float* out_;
  std::int64_t rows_;
  std::int64_t features_;
};

/// Rows of weights for one task: about 32 KiB, in whole cache lines of the result.
std::int64_t quantized_grain(const QuantizedMatrix& weight) {
  return 16 * ceil_div(2048, std::max<std::int64_t>(weight.codes.size(1), 1));
}

void dequantize_all(const QuantizedMatrix& matrix, const Tensor& out) {
  dispatch_floating("dequantize", out.dtype(), [&]<class S>() {
    if constexpr (std::same_as<Widened<S>, float>) {
      parallel_for(out.size(0), quantized_grain(matrix), [&](std::int64_t begin, std::int64_t end) {
        dequantize_rows(matrix, begin, end, out.data<S>());
      });
    } else {
      const Tensor narrow = out.empty_like(DType::float32);
      dequantize_all(matrix, narrow);
      copy_into(narrow, out);
    }
  });
}

void take_quantized_dots(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias,
                         const Tensor& out) {
  const QuantizedDots dots(input, weight, bias, out);
  parallel_for(out.size(1), quantized_grain(weight),
               [&](std::int64_t begin, std::int64_t end) { dots.run(begin, end); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::dequantize(const QuantizedMatrix& matrix, const Tensor& out) {
  EMBER_FOR_TARGET(dequantize_all)(matrix, out);
}

void CpuBackend::quantized_linear(const Tensor& input, const QuantizedMatrix& weight,
                                  const Tensor& bias, const Tensor& out) {
  constexpr std::int64_t most_streamed_rows = 32;
  constexpr std::int64_t block_elements = 1 << 20;  // so that a block stays in the cache
  if (input.size(0) > most_streamed_rows || input.dtype() == DType::float64)
    return multiply_dequantized(input, weight, bias, out, block_elements);

  // The input and the result are small beside the weights, so 16-bit ones are simply converted.
  const Tensor sums = out.dtype() == DType::float32 ? out : out.empty_like(DType::float32);
  EMBER_FOR_TARGET(take_quantized_dots)
  (converted(input, DType::float32), weight,
   bias.defined() ? converted(bias, DType::float32) : bias, sums);
  if (out.dtype() != DType::float32) copy(sums, out);
}

}  // namespace ember::detail::cpu
#endif
