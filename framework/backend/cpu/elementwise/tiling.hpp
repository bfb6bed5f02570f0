#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "framework/backend/cpu/elementwise/block_kernels.hpp"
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
  /// For a tile that spans the first `rank` axes of a plan, and elements of `size` bytes.
  TileAccess(const LoopPlan& tile, int operand, std::int64_t size);

  [[nodiscard]] Kind kind() const { return kind_; }

  /// Packs the first `count` elements of a tile that is not contiguous.
  void gather(const std::byte* tile, std::byte* packed, std::int64_t count) const;
  void scatter(const std::byte* packed, std::byte* tile, std::int64_t count) const;

 private:
  template <class MoveElement, class MoveBlock>
  void for_each_block(std::int64_t count, MoveElement element, MoveBlock block) const;

  Kind kind_ = Kind::constant;
  std::int64_t size_ = 0;
  /// A block spans the first two axes, or is one element if the first is short.
  std::int64_t rows_ = 1;
  std::int64_t columns_ = 1;
  MovedBlock::Steps steps_;
  SmallBlockVector<std::int64_t> block_starts_;
  BlockKernel move_ = nullptr;
};

/// A loop cut into tiles. A tile spans as many inner axes as fit, so kernels see long strips even
/// where the innermost extent is 2 or 3.
struct Tiling {
  explicit Tiling(const LoopPlan& plan);

  /// The elements in the tile at `cursor`: the last along the cut axis may be short.
  [[nodiscard]] std::int64_t size_at(const LoopCursor& cursor) const {
    return cursor.index(cut_axis) + 1 == outer.axes[cut_axis].extent ? last_size : size;
  }

  /// Whether an operand's next tile is mostly the same one.
  [[nodiscard]] bool repeats(int operand) const {
    return outer.axes[0].extent > 1 && outer.axes[0].strides[operand] == 0;
  }

  LoopPlan inner;    ///< the axes within a tile
  LoopPlan outer;    ///< from tile to tile
  int cut_axis = 0;  ///< the one of those that tiles span a part of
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
