#pragma once

// The routes that a convolution of floats or doubles can take. The tensors are contiguous and not
// empty, `bias` may be null, and each route shares its work among the threads.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "framework/backend/convolution.hpp"

namespace ember::detail::cpu {

template <class T>
[[nodiscard]] bool all_finite(const T* values, std::int64_t count) {
  return std::all_of(values, values + count, [](T value) { return std::isfinite(value); });
}

/// Whether each window is one element, and each element a window.
[[nodiscard]] inline bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.padding == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.input == 1);
}

// Products of the weight and tiles of unfolded windows. They take any geometry and any values.

template <class T>
void output_by_products(const Convolution& plan, const T* input, const T* weight, const T* bias,
                        T* output);
template <class T>
void input_by_products(const Convolution& plan, const T* output, const T* weight, const T* bias,
                       T* input);
template <class T>
void add_weight_by_products(const Convolution& plan, const T* input, const T* output, T* weight);

// Direct sums over the taps, for groups with too few channels or filters to fill a product.

/// How far apart the input's elements stand along each axis, with zeros between them.
using Spacing = std::array<std::int64_t, max_window_axes>;
inline constexpr Spacing unspaced{1, 1, 1};

[[nodiscard]] bool suits_direct(const Convolution& plan, const Spacing& spacing);
template <class T>
void output_directly(const Convolution& plan, const Spacing& spacing, const T* input,
                     const T* weight, const T* bias, T* output);
template <class T>
void add_weight_directly(const Convolution& plan, const T* input, const T* output, T* weight);

// Winograd's algorithm, for 3x3 kernels. It subtracts, which would turn infinities into NaN, so it
// returns false where a result is not finite. It has then added nothing to a weight.

[[nodiscard]] bool suits_winograd(const Convolution& plan);
template <class T>
[[nodiscard]] bool output_by_winograd(const Convolution& plan, const T* input, const T* weight,
                                      const T* bias, T* output);
template <class T>
[[nodiscard]] bool add_weight_by_winograd(const Convolution& plan, const T* input, const T* output,
                                          T* weight);

}  // namespace ember::detail::cpu
