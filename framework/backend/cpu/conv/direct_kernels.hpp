#pragma once

// The vector code of direct convolution. It works on a patch: a zero-padded copy of what a box of
// windows reads, in which a tap has one offset for all windows, and neighbouring windows are
// neighbours.

#include <cstdint>
#include <span>

#include "framework/backend/cpu/gemm/epilogue.hpp"
#include "framework/backend/plans/convolution.hpp"
#include "framework/core/dtype.hpp"

namespace ember::detail::cpu {

/// The lanes of the widest vector. A patch is readable up to a multiple of so many windows.
inline constexpr std::int64_t widest_lanes = 16;

/// A box of windows, and the filters that are applied to it.
template <class S>
struct Box {
  const Widened<S>* patch;
  std::span<const std::int64_t> offsets;  ///< of each tap of each channel
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t patch_row_stride;
  std::int64_t output_row_stride;
  std::int64_t filters;
  std::int64_t output_filter_stride;
  /// What the next box will touch. With one filter a box waits for memory, unless the one before
  /// has prefetched it.
  std::span<const S> next_input = {};
  std::span<const S> next_output = {};
};

template <class S>
struct DirectKernels {
  using T = Widened<S>;

  /// Writes the box's outputs. `weight` is [filters, offsets], and `bias` may be null.
  void (*write_output)(const Box<S>& box, const T* weight, const T* bias, S* output);
  /// Adds the box's part of the weight's gradient.
  void (*add_weight)(const Box<S>& box, const S* output, T* weight);
};

/// The kernels for the target in use.
template <class S>
[[nodiscard]] DirectKernels<S> direct_kernels();

/// Whether it is depthwise, with one of the square kernels that need no patch.
[[nodiscard]] bool suits_sliding(const Convolution& plan);
template <class S>
void forward_sliding(const Convolution& plan, const S* input, const Widened<S>* weight,
                     const Widened<S>* bias, S* output, const BoundEpilogue& epilogue);

}  // namespace ember::detail::cpu
