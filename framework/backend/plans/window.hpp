#pragma once

// The geometry of a window that slides along one axis, for pooling and convolution.

#include <cstdint>

namespace ember::detail {

/// The most axes that a window slides along.
inline constexpr int max_window_axes = 3;

/// The integers from `begin` up to `end`.
struct IndexRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] constexpr std::int64_t size() const { return end - begin; }
};

/// Tap t of window w reads position `w * stride - padding + t * dilation`. The default is an axis
/// that is not there. Once `slide` or `slide_transposed` has completed an axis, no position of a
/// tap overflows, and neither does the distance between two.
struct WindowAxis {
  std::int64_t input = 1;  ///< the extent that the window slides over
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;        ///< before the first element
  std::int64_t padding_after = 0;  ///< after the last
  std::int64_t dilation = 1;
  std::int64_t output = 1;  ///< the number of windows

  /// The extent from a window's first tap to its last.
  [[nodiscard]] constexpr std::int64_t span() const { return (kernel - 1) * dilation + 1; }
  [[nodiscard]] constexpr std::int64_t position(std::int64_t window, std::int64_t tap = 0) const {
    return window * stride - padding + tap * dilation;
  }
  /// The taps of a window that fall on the input.
  [[nodiscard]] constexpr IndexRange taps_inside(std::int64_t window) const {
    return steps_inside(position(window), dilation, kernel);
  }
  /// The windows in which a tap falls on the input.
  [[nodiscard]] constexpr IndexRange windows_inside(std::int64_t tap) const {
    return steps_inside(position(0, tap), stride, output);
  }

  /// Those i below `count` for which `start + i * step` is on the input.
  [[nodiscard]] constexpr IndexRange steps_inside(std::int64_t start, std::int64_t step,
                                                  std::int64_t count) const {
    const auto steps_before = [&](std::int64_t bound) {
      const std::int64_t steps = start >= bound ? 0 : (bound - start - 1) / step + 1;
      return steps < count ? steps : count;
    };
    return {steps_before(0), steps_before(input)};
  }

  friend constexpr bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

/// `axis` with its `output`. With `ceil_mode` a last window may hang over the padding, if it starts
/// before the input ends. Refuses numbers out of range, overflow, and an axis without a window;
/// `dim` names the axis there.
[[nodiscard]] WindowAxis slide(const char* operation, int dim, WindowAxis axis,
                               bool ceil_mode = false);

/// `axis` with the `input` that has `output` windows and `output_padding` elements to spare, which
/// is the extent of a transposed convolution's result. Refuses as `slide` does.
[[nodiscard]] WindowAxis slide_transposed(const char* operation, int dim, WindowAxis axis,
                                          std::int64_t output_padding);

/// `axis` with the padding that keeps its extent at stride 1. An odd element goes after.
[[nodiscard]] WindowAxis with_same_padding(const char* operation, int dim, WindowAxis axis);

}  // namespace ember::detail
