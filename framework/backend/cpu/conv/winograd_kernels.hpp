#pragma once

// The vector code of Winograd's algorithm: the transforms between tensors and points. A tile is 2x2
// windows, which read 4x4 inputs. Lanes run along the channels, so planes of any size fill them.

#include <algorithm>
#include <cstdint>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/cpu/gemm/lookahead.hpp"
#include "framework/core/dtype.hpp"

namespace ember::detail::cpu {

inline constexpr std::int64_t winograd_points = 16;

/// The most channels, or filters, that are transformed together.
inline constexpr std::int64_t panel_channels = 64;

/// The most tiles that are transformed together.
inline constexpr std::int64_t box_tiles = 64;

/// Points are 16 matrices whose rows are `panel_channels` long. Zeros fill a row's last vector. The
/// extra cache line keeps the 16 vectors of a transform from evicting one another.
inline constexpr std::int64_t point_stride =
    std::max(box_tiles, panel_channels) * panel_channels + 16;
inline constexpr std::int64_t points_size = winograd_points * point_stride;

/// Some tiles of one plane, and the rectangle of it that they cover, in some channels.
struct TilePatch {
  std::int64_t down;  ///< the number of tiles
  std::int64_t across;
  std::int64_t top;  ///< where the first tile starts in the rectangle; below 0 in the padding
  std::int64_t left;
  std::int64_t rows;  ///< of the rectangle, which may be empty
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t channels;
  std::int64_t channel_stride;
};

/// A matrix of 3x3 kernels, with a row for each channel and a column for each filter.
struct KernelPanel {
  std::int64_t channels;
  std::int64_t channel_stride;
  std::int64_t filters;
  std::int64_t filter_stride;
  bool flipped;
};

/// The points of images have a row for each tile, and those of kernels one for each channel.
template <class S>
struct WinogradKernels {
  using T = Widened<S>;

  /// Takes the first point's product, and computes all 16.
  void (*multiply)(const Product<T>& first, Lookahead& next);
  void (*from_input)(const TilePatch& patch, const S* input, T* points);
  void (*from_kernels)(const KernelPanel& panel, const S* kernels, T* points);
  /// Returns whether all outputs are finite before the bias, which may be null.
  bool (*to_output)(const TilePatch& patch, const T* points, const T* bias, S* output);
  /// The transpose of `to_output`.
  void (*from_output)(const TilePatch& patch, const S* output, T* points);
  /// The transpose of `from_kernels`, without a flip. Returns whether all results are finite.
  bool (*to_kernels)(const KernelPanel& panel, const T* points, T* kernels);
};

/// The kernels for the target in use.
template <class S>
[[nodiscard]] WinogradKernels<S> winograd_kernels();

}  // namespace ember::detail::cpu
