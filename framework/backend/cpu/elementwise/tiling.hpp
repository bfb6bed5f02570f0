#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {

/// The most elements in a tile. Every operand's tile fits in L1 at once.
inline constexpr std::int64_t tile_capacity = 1024;
/// Shorter runs are cheaper to move element by element, from a table of offsets.
inline constexpr std::int64_t shortest_run = 8;

/// Calls `body` with a value whose size is `size` bytes.
template <class Body>
void with_word(std::int64_t size, Body body) {
  switch (size) {
    case 1: return body(std::uint8_t{});
    case 2: return body(std::uint16_t{});
    case 4: return body(std::uint32_t{});
    default: return body(std::uint64_t{});
  }
}

/// Where one operand's elements lie within a tile, relative to the tile's first.
class TileAccess {
 public:
  enum class Kind : std::uint8_t { contiguous, constant, scattered };

  TileAccess() = default;
  /// For a tile that spans the first `rank` axes of a plan.
  TileAccess(const LoopPlan& tile, int operand);

  [[nodiscard]] Kind kind() const { return kind_; }

  /// Packs the first `count` elements of a scattered tile, of `size` bytes each.
  void gather(const std::byte* tile, std::byte* packed, std::int64_t count,
              std::int64_t size) const;
  void scatter(const std::byte* packed, std::byte* tile, std::int64_t count,
               std::int64_t size) const;

 private:
  template <class Move>
  void for_each_run(std::int64_t count, std::int64_t size, Move move) const;

  Kind kind_ = Kind::constant;
  std::int64_t run_ = 1;   ///< elements per run
  std::int64_t step_ = 1;  ///< the stride within a run
  SmallBlockVector<std::int64_t> run_starts_;
};

/// A loop cut into tiles. A tile spans as many inner axes as fit, so kernels see long strips even
/// where the innermost extent is 2 or 3.
struct Tiling {
  explicit Tiling(const LoopPlan& plan);

  /// The elements in the tile at `cursor`: the last along the cut axis may be short.
  [[nodiscard]] std::int64_t size_at(const LoopCursor& cursor) const {
    return cursor.index(0) + 1 == outer.axes[0].extent ? last_size : size;
  }

  LoopPlan inner;  ///< the axes within a tile
  LoopPlan outer;  ///< from tile to tile, starting with the axis that was cut
  std::int64_t size;
  std::int64_t last_size;
};

/// A part of a loop, and where each operand starts in it.
struct LoopPart {
  LoopPlan plan;
  LoopPlan::Offsets start = {};
};

/// The axis along which some input is contiguous although the innermost one strides over it, or 0.
[[nodiscard]] int transposed_axis(const LoopPlan& plan);

/// Where an operand is transposed against the first, reorders the loop so that tiles are nearly
/// square and whole cache lines of both get used. What does not divide evenly is a second part.
[[nodiscard]] SmallBlockVector<LoopPart> block_transposes(const LoopPlan& plan);

}  // namespace ember::detail::cpu
