#pragma once

// The vector code of Winograd's algorithm: the transforms between images and the 16 points of each
// of their tiles. A tile is 2x2 windows, which read 4x4 inputs. Lanes run along a row of tiles.

#include <cstdint>
#include <span>

#include "framework/core/dtype.hpp"

namespace ember::detail::cpu {

inline constexpr std::int64_t winograd_points = 16;

/// The tiles that are transformed together.
inline constexpr std::int64_t block_tiles = 64;

/// 16 matrices, with a row for each channel and a column for each tile of a block. A row has room
/// for a whole vector after any tile.
template <class T>
struct Points {
  static constexpr std::int64_t pitch = block_tiles + 16;

  T* data;
  std::int64_t point_stride;
};

/// Neighbouring tiles, at most one vector of them, in the first channel of a tensor.
struct TileRun {
  std::int64_t plane;  ///< the offset of their plane, or -1 for one of padding
  std::int64_t y;      ///< the position of their first element, which may be in the padding
  std::int64_t x;
  std::int64_t count;
  std::int64_t column;  ///< the first one's, in the block
};

/// The tiles of a block, in some channels of a tensor.
struct TileBlock {
  std::span<const TileRun> runs;  ///< in the order of their columns
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  std::int64_t channel_stride;
  std::int64_t size;  ///< of the whole tensor
};

template <class S>
struct WinogradKernels {
  using T = Widened<S>;

  std::int64_t lanes;
  /// Channel c goes to row `c * row_step` of the points.
  void (*from_input)(const TileBlock& block, const S* input, Points<T> points,
                     std::int64_t row_step);
  /// Returns whether all outputs are finite before the bias, which may be null.
  bool (*to_output)(const TileBlock& block, Points<T> points, const T* bias, S* output);
  /// The transpose of `to_output`.
  void (*from_output)(const TileBlock& block, const S* output, Points<T> points);
};

/// The kernels for the target in use.
template <class S>
[[nodiscard]] WinogradKernels<S> winograd_kernels();

}  // namespace ember::detail::cpu
