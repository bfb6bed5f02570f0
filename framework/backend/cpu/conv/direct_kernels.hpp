#pragma once

// The vector code of direct convolution. It works on a patch: a zero-padded copy of what a box of
// windows reads, in which a tap has one offset for all windows, and neighbouring windows are
// neighbours.

#include <cstdint>
#include <span>

#include "framework/backend/cpu/gemm.hpp"

namespace ember::detail::cpu {

/// The lanes of the widest vector. A patch is readable up to a multiple of so many windows.
inline constexpr std::int64_t widest_vector = 16;

/// A box of windows, and the filters that are applied to it.
template <class T>
struct Box {
  const T* patch;
  std::span<const std::int64_t> offsets;  ///< of each tap of each channel
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t patch_row_stride;
  std::int64_t output_row_stride;
  std::int64_t filters;
  std::int64_t output_filter_stride;
  /// What the next box will touch. With one filter a box waits for memory, unless the one before
  /// has asked for it along the way.
  std::span<const T> next_input = {};
  std::span<const T> next_output = {};
};

template <class T>
struct DirectKernels {
  void (*copy)(Matrix<const T> from, Matrix<T> to, std::int64_t rows, std::int64_t columns);
  /// Writes the box's outputs. `weight` is [filters, offsets], and `bias` may be null.
  void (*write_output)(const Box<T>& box, const T* weight, const T* bias, T* output);
  /// Adds the box's part of the weight's gradient.
  void (*add_weight)(const Box<T>& box, const T* output, T* weight);
};

/// The kernels for the target in use.
template <class T>
[[nodiscard]] DirectKernels<T> direct_kernels();

}  // namespace ember::detail::cpu
