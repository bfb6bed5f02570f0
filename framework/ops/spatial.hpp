#pragma once

#include <cstdint>

#include "framework/core/shape.hpp"

namespace ember {

/// An option of the spatial axes: one number for all of them, `3`, or one for each, `{3, 5}`.
struct Spatial : detail::IntList {
  using IntList::IntList;
  Spatial() = default;
  Spatial(const Shape& extents) : IntList(extents) {}

  friend bool operator==(const Spatial& a, const Spatial& b) { return a.equals(b); }
};

namespace detail {

/// The option `name` with one number for each of `axes` axes. Refuses another count of numbers, and
/// any below `minimum`.
[[nodiscard]] Spatial per_axis(const char* operation, const char* name, const Spatial& option,
                               int axes, std::int64_t minimum);

/// Refuses an input other than [channels, `axes` extents], with or without a batch in front.
void check_spatial_rank(const char* operation, const Shape& input, int axes);

}  // namespace detail
}  // namespace ember
