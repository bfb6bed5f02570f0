#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "framework/backend/cpu/elementwise/strip.hpp"

namespace ember::detail::cpu {

/// The elements of a tile, as an input of a `Strip`.
struct TileValue {
  const std::byte* data;
  std::int64_t mask;
};

/// Writes `count` copies of an element of `size` bytes.
void repeat_element(const std::byte* element, std::int64_t size, std::byte* to, std::int64_t count);

/// Reads any range of a tensor's elements, in row-major order. A row is its innermost axis, after
/// axes have merged.
class FlatReader {
 public:
  explicit FlatReader(const Tensor& tensor);

  [[nodiscard]] std::int64_t row_length() const { return axes_[0].extent; }
  /// Whether `read` never needs its buffer.
  [[nodiscard]] bool is_in_place() const { return axes_.size() == 1 && axes_[0].stride == 1; }
  /// Whether it keeps up with the tiles of `Backend::map`.
  [[nodiscard]] bool is_fast() const;

  /// The elements where they lie, if they are contiguous. Otherwise it puts them in `buffer`, which
  /// has room for them and for `widest_vector` bytes.
  [[nodiscard]] TileValue read(std::int64_t first, std::int64_t count, std::byte* buffer) const;

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  [[nodiscard]] std::int64_t offset_of(std::int64_t index) const;
  template <class Word>
  void gather(std::int64_t first, std::int64_t count, std::byte* to) const;

  Tensor tensor_;
  std::vector<Axis> axes_;   ///< innermost first, and at least one
  std::int64_t period_ = 1;  ///< after which the elements repeat, if there are more
};

}  // namespace ember::detail::cpu
