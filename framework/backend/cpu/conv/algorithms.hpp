#pragma once

// The algorithms that a convolution can take. The tensors are contiguous and not empty, `bias` may
// be null, and each algorithm runs in parallel. Elements of type `S` are read where they lie, and
// sums are taken in `Widened<S>`. An epilogue sees
// each element of the result once.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "framework/backend/cpu/gemm/epilogue.hpp"
#include "framework/backend/plans/convolution.hpp"
#include "framework/core/function_ref.hpp"

/// Applies a macro to each type of element that the algorithms are compiled for.
#define EMBER_FOR_EACH_FLOAT(apply) apply(Float16) apply(BFloat16) apply(float) apply(double)

namespace ember::detail::cpu {

template <class T>
[[nodiscard]] bool all_finite(const T* values, std::int64_t count) {
  return std::all_of(values, values + count, [](Widened<T> value) { return std::isfinite(value); });
}

/// Whether each window is one element, and each element a window.
[[nodiscard]] inline bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.padding == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.input == 1);
}

// im2col: products of the weight and tiles of the unfolded input. It takes any geometry and values.

template <class S>
void forward_im2col(const Convolution& plan, const S* input, const S* weight,
                    const Widened<S>* bias, S* output, const BoundEpilogue& epilogue);
template <class S>
void backward_data_im2col(const Convolution& plan, const S* output, const S* weight,
                          const Widened<S>* bias, S* input, const BoundEpilogue& epilogue);
template <class S>
void backward_weight_im2col(const Convolution& plan, const S* input, const S* output,
                            Widened<S>* weight);

// Direct sums over the taps, for groups with too few channels or filters to fill a product.

/// Input dilation: how far apart the input's elements stand along each axis, with zeros between.
using InputDilation = std::array<std::int64_t, max_window_axes>;
inline constexpr InputDilation undilated{1, 1, 1};

[[nodiscard]] bool suits_direct(const Convolution& plan, const InputDilation& input_dilation);
/// Whether a convolution that suits Winograd's algorithm has so few channels that this one is
/// faster.
[[nodiscard]] bool direct_beats_winograd(const Convolution& plan);
template <class S>
void forward_direct(const Convolution& plan, const InputDilation& input_dilation, const S* input,
                    const S* weight, const Widened<S>* bias, S* output,
                    const BoundEpilogue& epilogue);
template <class S>
void backward_weight_direct(const Convolution& plan, const S* input, const S* output,
                            Widened<S>* weight);

// Winograd's algorithm, for 3x3 kernels. It subtracts, which would turn infinities into NaN, so
// results that are not finite are left to im2col.

/// A transposed weight has its channels and filters swapped, and its kernels flipped.
enum class WeightOrder : bool { plain, transposed };

[[nodiscard]] bool suits_winograd(const Convolution& plan);
/// The number of a weight's points, or 0 where they are too many, or too seldom read, to keep.
[[nodiscard]] std::int64_t winograd_weight_size(const Convolution& plan);
template <class S>
void transform_weight_winograd(const Convolution& plan, WeightOrder order, const S* weight,
                               Widened<S>* points);
/// `points` may be null. `by_other_means` computes the whole output, without an epilogue.
template <class S>
void forward_winograd(const Convolution& plan, WeightOrder order, const S* input, const S* weight,
                      const Widened<S>* points, const Widened<S>* bias, S* output,
                      const BoundEpilogue& epilogue, FunctionRef<void(S*)> by_other_means);
/// Returns false where the gradient is not finite, and must be computed again.
template <class S>
[[nodiscard]] bool backward_weight_winograd(const Convolution& plan, const S* input,
                                            const S* output, Widened<S>* weight);

}  // namespace ember::detail::cpu
