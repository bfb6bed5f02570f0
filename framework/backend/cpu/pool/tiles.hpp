#pragma once

// Pooling one axis at a time, on tiles that stay in cache.
//
// A tile is copied into a buffer together with its padding. There every axis is a fixed distance in
// one flat array, so one loop serves all axes, and a large window is built from smaller ones in a
// few passes. The gradient of a sum is a sum too: of the upstream gradient, dilated by the stride.

#include <array>
#include <cstddef>
#include <cstdint>

#include "framework/backend/cpu/rows/prefetch.hpp"
#include "framework/backend/plans/pooling.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cpu {

/// Whether the windows slide, and their padding and gaps are few enough to be copied. Large
/// windows must also overlap, or there is no work to share. `transposed` is for a sum's gradient.
[[nodiscard]] bool suits_tiles(const Pooling& plan, bool transposed);

/// One axis of one tile.
struct TileAxis {
  IndexRange windows;
  IndexRange source;    ///< the elements that the tile holds
  std::int64_t offset;  ///< where the first of them lies in the buffer
  /// In the buffer: all that the windows read, up to a multiple of the stride.
  std::int64_t extent;
};

struct Tile {
  IndexRange planes;
  std::array<TileAxis, max_window_axes> axes;
  IndexRange read;     ///< from its first element in the source to its last
  IndexRange written;  ///< the same in the result
  /// Whether those ranges are just what the buffer holds, so that rows need not be copied singly.
  bool reads_one_piece;
  bool writes_one_piece;

  [[nodiscard]] std::int64_t size() const {
    return planes.size() * axes[0].extent * axes[1].extent * axes[2].extent;
  }
};

/// How a pooling, or the gradient of a sum or mean, is cut up. It depends on the shapes alone.
class Tiles {
 public:
  [[nodiscard]] static Tiles forward(const Pooling& pooling) { return {pooling, false}; }
  [[nodiscard]] static Tiles backward(const Pooling& pooling) { return {pooling, true}; }

  [[nodiscard]] std::int64_t count(std::int64_t planes) const;
  /// No tile is larger than the first.
  [[nodiscard]] Tile at(std::int64_t index, std::int64_t planes) const;

  const Pooling& plan;
  bool is_backward;
  /// The windows that the kernel slides over its source.
  std::array<WindowAxis, max_window_axes> axes;
  /// The distance along each axis from one element of the source to the next, with zeros between.
  std::array<std::int64_t, max_window_axes> spacing = {1, 1, 1};
  /// The extents of a plane of the source.
  std::array<std::int64_t, max_window_axes> extents = {};

 private:
  Tiles(const Pooling& pooling, bool transposed);
  [[nodiscard]] TileAxis axis_of(int a, IndexRange windows) const;

  std::int64_t planes_per_tile_ = 1;
  std::array<std::int64_t, max_window_axes> windows_per_tile_ = {};
};

/// Prefetches a few cache lines at a time, so that memory traffic overlaps with computing a tile.
struct Prefetcher {
  struct Stream {
    const std::byte* next = nullptr;
    std::int64_t bytes = 0;
  };

  [[gnu::always_inline]] void step() {
    constexpr std::int64_t bytes_per_step = 256;
    for (Stream* stream : {&source, &out}) {
      if (stream->bytes < bytes_per_step) continue;
      prefetch_row(stream->next, bytes_per_step);
      stream->next += bytes_per_step;
      stream->bytes -= bytes_per_step;
    }
  }

  Stream source;
  Stream out;
};

/// Tensors are as `Backend::pool` takes them. Any `positions` are as wide as the widened values.
void pool_tiles(const Tiles& tiles, const Tensor& source, const Tensor& out,
                const Tensor& positions);

}  // namespace ember::detail::cpu
