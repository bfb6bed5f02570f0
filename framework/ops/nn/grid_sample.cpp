#include "framework/ops/grid_sample.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/sampling.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/nn/composite_twin.hpp"
#include "framework/ops/pad.hpp"

namespace ember {
namespace {

using namespace detail;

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

/// What the kernel computes, in operations that can be differentiated again.
Variable composite_samples(const Variable& images, const Variable& points,
                           const GridSampleOptions& options) {
  const Variable pixels = pad(images, {image_margin, image_margin, image_margin, image_margin});
  const std::int64_t width = pixels.size(3);
  const Variable x = pixel_coordinate(points.select(2, 0), images.size(3), options).unsqueeze(1);
  const Variable y = pixel_coordinate(points.select(2, 1), images.size(2), options).unsqueeze(1);
  const bool is_nearest = options.mode == GridSampleMode::nearest;
  const auto whole = [&](const Variable& coordinate) {
    const Variable number = where(isnan(coordinate), -image_margin, coordinate);
    return is_nearest ? round(number) : floor(number.detach());
  };
  const Variable left = whole(x);
  const Variable top = whole(y);
  const Variable places =
      top.to(DType::int64) * width + left.to(DType::int64) + image_margin * (width + 1);
  const auto corner = [&](std::int64_t offset) {
    return gather(pixels.flatten(2), 2,
                  (places + offset).expand({images.size(0), images.size(1), points.size(1)}));
  };
  if (is_nearest) return corner(0) + (left + top) * 0;  // which keeps the points on the tape
  const Variable east = x - left;
  const Variable south = y - top;
  return (corner(0) * (1 - east) + corner(1) * east) * (1 - south) +
         (corner(width) * (1 - east) + corner(width + 1) * east) * south;
}

GridSampling sampling_plan(const Variable& images, const Variable& points,
                           const GridSampleOptions& options) {
  using enum GridRules::Padding;
  const GridSamplePadding padding = options.padding_mode;
  return {{options.mode == GridSampleMode::nearest,
           padding == GridSamplePadding::zeros    ? zeros
           : padding == GridSamplePadding::border ? border
                                                  : reflection,
           options.align_corners},
          contiguous(value_of(images).tensor),
          contiguous(value_of(points).tensor)};
}

Variables sampling_gradients(const Variable& g, const std::vector<bool>& wanted,
                             const Variable& images, const Variable& points,
                             const GridSampleOptions& options) {
  if (g.numel() == 0) return {zeros_like(images), zeros_like(points)};
  if (is_grad_enabled()) {
    return gradients_by_twin({g.flatten(2)}, wanted, {images, points}, [&](const Variables& own) {
      return composite_samples(own[0], own[1], options);
    });
  }
  GridSampling plan = sampling_plan(images, points, options);
  plan.upstream = contiguous(value_of(g.flatten(2)).tensor, images.dtype());
  Variables found(2);
  if (wanted[0]) found[0] = Variable(plan.input_gradient = plan.input.empty_like(images.dtype()));
  if (wanted[1]) {
    found[1] = plan.rules.is_nearest
                   ? zeros_like(points)
                   : Variable(plan.grid_gradient = plan.grid.empty_like(images.dtype()));
  }
  backend_for(plan.input).sample_grid(plan);
  return found;
}

void check_grid(const Variable& input, const Variable& grid) {
  constexpr const char* operation = "grid_sample";
  check_same_device(operation, dense(operation, input), dense(operation, grid));
  if (!is_floating(input.dtype())) refuse_non_floating(operation, input.dtype());
  if (grid.dtype() != input.dtype() && !autocast_promotes(input, grid)) {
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
  const std::int64_t height = input.size(2), width = input.size(3);
  const bool is_vast = std::max(height, width) > (1 << 24) || height * width > INT32_MAX;
  const DType dtype = is_vast ? DType::float64 : widened(input.dtype());
  const Variable images = input.to(dtype);
  const Variable points = grid.to(dtype).flatten(1, 2);
  GridSampling plan = sampling_plan(images, points, options);
  plan.out = Tensor::empty({input.size(0), input.size(1), points.size(1)}, dtype, input.device());
  if (plan.out.numel() > 0) backend_for(plan.out).sample_grid(plan);
  const Shape shape{input.size(0), input.size(1), grid.size(1), grid.size(2)};
  return record(
             "grid_sample", Variable(reshaped(plan.out, shape)),
             wrt_all({images, points}, sampling_gradients, wanted_inputs, images, points, options))
      .to(autocast_wide(input.dtype()));
}

}  // namespace ember
