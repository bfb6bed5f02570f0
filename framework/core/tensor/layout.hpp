#pragma once

#include <cstdint>
#include <optional>

#include "framework/core/shape.hpp"

namespace ember::detail {

/// Where a tensor's elements lie in its storage. The views below take arguments that are already
/// checked, with dimensions counted from the front.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  /// Row-major, without gaps.
  [[nodiscard]] static Layout contiguous(const Shape& shape);

  [[nodiscard]] bool is_contiguous() const;
  /// Whether the elements fill a block without gaps or repeats, in any order of dimensions.
  [[nodiscard]] bool is_compact() const;
  /// Whether two elements may share an address, as after `expand`.
  [[nodiscard]] bool overlaps_itself() const;
  /// The number of storage elements from the first to the last, inclusive.
  [[nodiscard]] std::int64_t reach() const;
  /// The dimensions from the largest stride to the smallest.
  [[nodiscard]] Dims dims_by_stride() const;
  /// The same order of dimensions in fresh storage, without gaps or repeats.
  [[nodiscard]] Layout compacted() const;

  [[nodiscard]] Layout permute(const Dims& order) const;
  [[nodiscard]] Layout transpose(int dim0, int dim1) const;
  [[nodiscard]] Layout slice(int dim, std::int64_t start, std::int64_t length,
                             std::int64_t step = 1) const;
  [[nodiscard]] Layout select(int dim, std::int64_t index) const;
  [[nodiscard]] Layout unsqueeze(int dim) const;
  [[nodiscard]] Layout expand(const Shape& target) const;
  /// The same elements in row-major order under another shape, where strides can express that.
  [[nodiscard]] std::optional<Layout> reshape(const Shape& target) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace ember::detail
