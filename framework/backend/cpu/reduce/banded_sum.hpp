#pragma once

#include <cstddef>
#include <cstdint>

#include "framework/backend/cpu/reduce/blocking.hpp"
#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// A sum with `reduce`'s bits, of a contiguous input that never exists as a whole. It takes the
/// input in bands, which are ranges of elements that hold whole blocks, in any order and on any
/// thread. It notes the partial results of each block, as [blocks, lines], and merges them last.
class BandedSum : Blocking {
 public:
  /// For an input with elements, of this dtype.
  BandedSum(const Chain::Sum& sum, DType input);

  /// The elements in a band, which does not depend on dtypes. The last band may be short. It is 0
  /// where the blocks form no bands, and the sum cannot be taken in this way.
  [[nodiscard]] std::int64_t band() const { return band_; }
  /// The dtype in which `take` reads the elements.
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::int64_t partials_bytes() const {
    return blocks_.plan().count() * out_.numel() * size_of(dtype_);
  }

  /// Reduces `count` elements, which are whole bands from element `first` on.
  void take(const std::byte* elements, std::int64_t first, std::int64_t count,
            std::byte* partials) const;
  /// Writes the result, once every band is taken.
  void finish(const std::byte* partials) const;

 private:
  [[nodiscard]] std::int64_t find_band() const;
  void finish_tile(const std::byte* partials, std::int64_t first_line) const;

  Tensor out_;
  ConvertKernel convert_;
  std::int64_t numel_;
  std::int64_t max_lines_;  ///< in one `Partials`
  std::int64_t band_;
};

}  // namespace ember::detail::cpu
