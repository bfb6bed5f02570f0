// The images become a table with a row of channels for each pixel, and a point is then a weighted
// bag of its four neighbours. So one kernel does all the work that grows with the channels.

#include "framework/ops/grid_sample.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/embedding.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/pad.hpp"

namespace ember {
namespace {

/// The zeros around each image. With two, a point can lie where all its neighbours are zeros.
constexpr std::int64_t image_margin = 2;

/// Reflects `x` at `low` and `low + span` until it lies between them.
Variable folded_into(const Variable& x, double low, double span) {
  if (span == 0) return x * 0;
  const Variable distance = abs(x - low);
  const Variable rest = distance - trunc(distance.detach() / (2 * span)) * (2 * span);
  return minimum(rest, 2 * span - rest) + low;
}

/// One coordinate of the points, in pixels, within the image or its margin.
Variable pixel_coordinate(const Variable& given, std::int64_t extent,
                          const GridSampleOptions& options) {
  const double low = options.align_corners ? 0 : -0.5;
  const auto span = static_cast<double>(options.align_corners ? extent - 1 : extent);
  Variable x = (given + 1) * (span / 2) + low;
  if (options.padding_mode == GridSamplePadding::zeros) return clamp(x, -image_margin, extent);
  if (options.padding_mode == GridSamplePadding::reflection) x = folded_into(x, low, span);
  return clamp(where(isnan(x), 0, x), 0, extent - 1);
}

void check_grid(const Variable& input, const Variable& grid) {
  constexpr const char* operation = "grid_sample";
  detail::check_same_device(operation, detail::dense(operation, input),
                            detail::dense(operation, grid));
  if (!is_floating(input.dtype())) detail::refuse_non_floating(operation, input.dtype());
  if (grid.dtype() != input.dtype() && !detail::autocast_promotes(input, grid)) {
    fail("{}: expected a grid of the input's dtype {}, but got {}", operation, input.dtype(),
         grid.dtype());
  }
  if (input.dim() != 4 || grid.dim() != 4 || grid.size(0) != input.size(0) || grid.size(3) != 2) {
    fail(
        "{}: expected an input [batch, channels, height, width] and a grid [batch, rows, columns, "
        "2], but got {} and {}",
        operation, input.shape(), grid.shape());
  }
  if (input.size(2) == 0 || input.size(3) == 0)
    fail("{}: expected images with at least one pixel, but got {}", operation, input.shape());
}

}  // namespace

Variable grid_sample(const Variable& input, const Variable& grid,
                     const GridSampleOptions& options) {
  const ProfileOperation profiled("grid_sample");
  check_grid(input, grid);
  const DType dtype = widened(input.dtype());
  const TensorOptions integers{DType::int64, input.device()};
  const std::int64_t batch = input.size(0);
  const Variable pixels = pad(input.permute({0, 2, 3, 1}),
                              {0, 0, image_margin, image_margin, image_margin, image_margin});
  const Variable table = pixels.flatten(0, 2).to(dtype);
  const std::int64_t width = pixels.size(2);
  const Variable origins = arange(batch, integers).view({batch, 1, 1}) * (pixels.size(1) * width) +
                           image_margin * (width + 1);

  const Variables points = unbind(grid.to(dtype), 3);
  const Variable x = pixel_coordinate(points[0], input.size(3), options);
  const Variable y = pixel_coordinate(points[1], input.size(2), options);
  const bool is_nearest = options.mode == GridSampleMode::nearest;
  const auto whole = [&](const Variable& coordinate) {
    const Variable number = where(isnan(coordinate), -image_margin, coordinate);
    return is_nearest ? round(number) : floor(number);
  };
  const Variable left = whole(is_nearest ? x : x.detach());
  const Variable top = whole(is_nearest ? y : y.detach());
  const Variable ids = (top.to(DType::int64) * width + left.to(DType::int64) + origins).flatten();

  Variable sampled;
  if (is_nearest) {
    sampled = embedding(ids, table);
    // The grid is on the tape, as in PyTorch, with a gradient of zeros.
    if (left.requires_grad()) sampled = sampled + ((left + top) * 0).flatten().unsqueeze(1);
  } else {
    const Variable east = (x - left).flatten();
    const Variable south = (y - top).flatten();
    const Variable west = 1 - east;
    const Variable north = 1 - south;
    const Variable pair = arange(2, integers);
    const Variable corners = (pair.unsqueeze(1) * width + pair).flatten();
    const Variable weights = stack({north * west, north * east, south * west, south * east}, 1);
    sampled = embedding_bag(ids.unsqueeze(1) + corners, table, {},
                            {.mode = BagMode::sum, .per_sample_weights = weights});
  }
  return sampled.view({batch, grid.size(1), grid.size(2), input.size(1)})
      .to(detail::autocast_wide(input.dtype()))
      .permute({0, 3, 1, 2})
      .contiguous();
}

}  // namespace ember
