#pragma once

// The descriptor of the pooling kernels.

#include <array>
#include <cstdint>
#include <limits>

#include "framework/backend/plans/window.hpp"
#include "framework/core/dtype.hpp"

namespace ember::detail {

/// A window's taps along one axis.
struct Taps {
  std::int64_t first;    ///< the position of the first tap on the input
  std::int64_t count;    ///< the taps on the input, never 0
  std::int64_t counted;  ///< the factor that this axis gives to a mean's divisor
};

/// Windows over planes [planes, depth, height, width]. Fewer axes are the last ones.
struct Pooling {
  enum class Kind : std::uint8_t { max, sum, mean };

  Kind kind = Kind::max;
  std::array<WindowAxis, max_window_axes> axes = {};  ///< only `max` has dilation
  /// Window w is the w-th of `output` equal parts of `input`, rounded outward. The rest of an axis
  /// keeps its defaults.
  bool adaptive = false;
  bool count_padding = false;  ///< in a mean
  std::int64_t divisor = 1;    ///< of a sum

  [[nodiscard]] constexpr std::int64_t input_plane() const {
    return axes[0].input * axes[1].input * axes[2].input;
  }
  [[nodiscard]] constexpr std::int64_t output_plane() const {
    return axes[0].output * axes[1].output * axes[2].output;
  }

  /// The dtype of positions in a plane: as wide as the widened values, if that can hold them.
  [[nodiscard]] constexpr DType position_dtype(DType values) const {
    const bool narrow =
        values != DType::float64 && input_plane() <= std::numeric_limits<std::int32_t>::max();
    return narrow ? DType::int32 : DType::int64;
  }

  [[nodiscard]] constexpr Taps taps(const WindowAxis& axis, std::int64_t window) const {
    if (adaptive) {
      const std::int64_t first = window * axis.input / axis.output;
      const std::int64_t count = ((window + 1) * axis.input - 1) / axis.output + 1 - first;
      return {first, count, count};
    }
    const std::int64_t start = axis.position(window);
    if (start >= 0 && start + axis.span() <= axis.input) return {start, axis.kernel, axis.kernel};
    const IndexRange inside = axis.taps_inside(window);
    const std::int64_t room = axis.input + axis.padding_after - start;
    const std::int64_t padded = room < axis.kernel ? room : axis.kernel;
    return {axis.position(window, inside.begin), inside.size(),
            count_padding ? padded : inside.size()};
  }
};

}  // namespace ember::detail
