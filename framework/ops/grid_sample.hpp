#pragma once

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember {

/// How `grid_sample` reads between pixels.
enum class GridSampleMode : std::uint8_t { bilinear, nearest };

/// What `grid_sample` finds outside the image.
enum class GridSamplePadding : std::uint8_t { zeros, border, reflection };

/// The options of `grid_sample`.
struct GridSampleOptions {
  GridSampleMode mode = GridSampleMode::bilinear;
  GridSamplePadding padding_mode = GridSamplePadding::zeros;
  /// -1 and 1 are the centres of the outermost pixels, not their outer edges.
  bool align_corners = false;
};

/// Samples `input` [batch, channels, height, width] at the points of `grid` [batch, rows, columns,
/// 2], which gives [batch, channels, rows, columns]. A point is x and then y, from -1 at the left
/// and top to 1 at the right and bottom.
[[nodiscard]] Variable grid_sample(const Variable& input, const Variable& grid,
                                   const GridSampleOptions& options = {});

}  // namespace ember
