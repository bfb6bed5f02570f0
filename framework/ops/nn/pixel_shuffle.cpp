#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/interpolate.hpp"

namespace ember {
namespace {

/// Checks the arguments, and returns the dimensions in front of the channels.
Shape shuffled_batch(const char* operation, const Variable& input, std::int64_t factor) {
  if (detail::dense(operation, input).dim() < 3) {
    fail("{}: expected an input [..., channels, height, width], but got {}", operation,
         input.shape());
  }
  if (factor < 1) fail("{}: the factor must be positive, but is {}", operation, factor);
  return input.shape().slice(0, input.dim() - 3);
}

/// A copy of `input`, seen in the shape `parts`, with those in this order.
Variable reordered_pixels(const Variable& input, const Shape& parts, const Dims& order,
                          const Shape& result) {
  const Variable moved = input.reshape(parts).permute(order);
  return (moved.is_contiguous() ? moved.clone() : moved.contiguous()).reshape(result);
}

}  // namespace

Variable pixel_shuffle(const Variable& input, std::int64_t upscale_factor) {
  const ProfileOperation profiled("pixel_shuffle");
  const std::int64_t r = upscale_factor;
  const Shape batch = shuffled_batch("pixel_shuffle", input, r);
  if (input.size(-3) % r != 0 || input.size(-3) / r % r != 0) {
    fail("pixel_shuffle: the square of the factor {} must divide the channels, but there are {}", r,
         input.size(-3));
  }
  const std::int64_t channels = input.size(-3) / r / r;
  const std::int64_t height = input.size(-2);
  const std::int64_t width = input.size(-1);
  return reordered_pixels(
      input, {batch.numel() * channels, r, r, height, width}, {0, 3, 1, 4, 2},
      detail::join(batch, {channels, Shape{height, r}.numel(), Shape{width, r}.numel()}));
}

Variable pixel_unshuffle(const Variable& input, std::int64_t downscale_factor) {
  const ProfileOperation profiled("pixel_unshuffle");
  const std::int64_t r = downscale_factor;
  const Shape batch = shuffled_batch("pixel_unshuffle", input, r);
  if (input.size(-2) % r != 0 || input.size(-1) % r != 0) {
    fail("pixel_unshuffle: the factor {} must divide the height and the width, but the input is {}",
         r, input.shape());
  }
  const std::int64_t channels = input.size(-3);
  const std::int64_t height = input.size(-2) / r;
  const std::int64_t width = input.size(-1) / r;
  return reordered_pixels(input, {batch.numel() * channels, height, r, width, r}, {0, 2, 4, 1, 3},
                          detail::join(batch, {Shape{channels, r, r}.numel(), height, width}));
}

}  // namespace ember
