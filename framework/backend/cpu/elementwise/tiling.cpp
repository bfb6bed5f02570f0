#include "framework/backend/cpu/elementwise/tiling.hpp"

#include <algorithm>
#include <cstring>

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t transpose_block = 64;

LoopPlan::Offsets scaled(LoopPlan::Offsets strides, std::int64_t factor) {
  for (std::int64_t& stride : strides) stride *= factor;
  return strides;
}

}  // namespace

TileAccess::TileAccess(const LoopPlan& tile, int operand, std::int64_t size) : size_(size) {
  bool contiguous = true;
  bool constant = true;
  std::int64_t covered = 1;
  for (int axis = 0; axis < tile.rank; ++axis) {
    const auto& [extent, strides] = tile.axes[axis];
    contiguous = contiguous && (extent == 1 || strides[operand] == covered);
    constant = constant && (extent == 1 || strides[operand] == 0);
    covered *= extent;
  }
  kind_ = contiguous ? Kind::contiguous : constant ? Kind::constant : Kind::scattered;
  if (kind_ == Kind::contiguous) return;
  move_ = block_kernel(size);
  if (kind_ == Kind::constant) return;

  const int first = tile.axes[0].extent >= shortest_run ? 2 : 0;
  if (first > 0) {
    columns_ = tile.axes[0].extent;
    rows_ = tile.rank > 1 ? tile.axes[1].extent : 1;
    steps_ = {tile.axes[1].strides[operand], tile.axes[0].strides[operand]};
  }
  block_starts_.resize(static_cast<std::size_t>(covered / (rows_ * columns_)));
  std::int64_t known = 1;
  for (int axis = first; axis < tile.rank; ++axis) {
    const std::int64_t end = known * tile.axes[axis].extent;
    for (std::int64_t i = known; i < end; ++i) {
      block_starts_[i] = block_starts_[i - known] + tile.axes[axis].strides[operand];
    }
    known = end;
  }
}

/// Both callbacks first take the offsets in the tile and when packed, in bytes. Then one takes the
/// element's bytes, and the other the block's rows and columns.
template <class MoveElement, class MoveBlock>
void TileAccess::for_each_block(std::int64_t count, MoveElement element, MoveBlock block) const {
  const std::int64_t* starts = block_starts_.data();
  if (columns_ == 1) {
    return with_word(size_, [=](auto word) {
      constexpr std::int64_t bytes = sizeof word;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) element(starts[i] * bytes, i * bytes, bytes);
    });
  }
  // A tile ends within a row only if that is its one row.
  if (count <= columns_) return block(0, 0, 1, count);
  for (std::int64_t done = 0; done < count; done += rows_ * columns_, ++starts) {
    const std::int64_t left = count - done;
    block(*starts * size_, done * size_, left < rows_ * columns_ ? left / columns_ : rows_,
          columns_);
  }
}

void TileAccess::gather(const std::byte* tile, std::byte* packed, std::int64_t count) const {
  if (kind_ == Kind::constant) return move_({tile, {0, 0}, packed, {}, 1, count});
  for_each_block(
      count,
      [=](std::int64_t in_tile, std::int64_t in_packed, std::size_t bytes) {
        std::memcpy(packed + in_packed, tile + in_tile, bytes);
      },
      [&](std::int64_t in_tile, std::int64_t in_packed, std::int64_t rows, std::int64_t columns) {
        move_({tile + in_tile, steps_, packed + in_packed, {columns, 1}, rows, columns});
      });
}

void TileAccess::scatter(const std::byte* packed, std::byte* tile, std::int64_t count) const {
  for_each_block(
      count,
      [=](std::int64_t in_tile, std::int64_t in_packed, std::size_t bytes) {
        std::memcpy(tile + in_tile, packed + in_packed, bytes);
      },
      [&](std::int64_t in_tile, std::int64_t in_packed, std::int64_t rows, std::int64_t columns) {
        move_({packed + in_packed, {columns, 1}, tile + in_tile, steps_, rows, columns});
      });
}

Tiling::Tiling(const LoopPlan& plan) : inner(plan) {
  int cut = 0;
  std::int64_t whole = 1;
  while (cut + 1 < plan.rank && 2 * whole * plan.axes[cut].extent <= tile_capacity)
    whole *= plan.axes[cut++].extent;

  const auto& [extent, strides] = plan.axes[cut];
  const std::int64_t rows = std::min(extent, tile_capacity / whole);
  inner.rank = cut + 1;
  inner.axes[cut].extent = rows;

  outer.rank = plan.rank - cut;
  outer.axes[0] = {ceil_div(extent, rows), scaled(strides, rows)};
  std::copy(plan.axes.begin() + cut + 1, plan.axes.begin() + plan.rank, outer.axes.begin() + 1);

  size = whole * rows;
  last_size = whole * (extent - (outer.axes[0].extent - 1) * rows);

  // The blocks of a transpose follow the result's rows, since scattered writes cost more than
  // reads.
  if (cut == 1 && outer.rank > 1 && outer.axes[1].strides[0] < strides[0]) {
    std::swap(outer.axes[0], outer.axes[1]);
    cut_axis = 1;
  }
}

int transposed_axis(const LoopPlan& plan) {
  for (int operand = 1; operand < LoopPlan::max_operands; ++operand) {
    if (plan.axes[0].strides[operand] < shortest_run) continue;
    for (int axis = 1; axis < plan.rank; ++axis) {
      if (plan.axes[axis].strides[operand] == 1) return axis;
    }
  }
  return 0;
}

SmallBlockVector<LoopPart> block_transposes(const LoopPlan& plan) {
  const int across = transposed_axis(plan);
  if (across == 0) return {{plan}};

  LoopPlan paired = plan;
  std::rotate(paired.axes.begin() + 1, paired.axes.begin() + across,
              paired.axes.begin() + across + 1);
  const auto& [extent, strides] = plan.axes[0];
  if (extent <= transpose_block) return {{paired}};

  SmallBlockVector<LoopPart> parts{{paired}};
  LoopPlan& blocks = parts[0].plan;
  std::copy_backward(paired.axes.begin() + 2, paired.axes.begin() + paired.rank,
                     blocks.axes.begin() + paired.rank + 1);
  ++blocks.rank;
  blocks.axes[0].extent = transpose_block;
  blocks.axes[2] = {extent / transpose_block, scaled(strides, transpose_block)};

  if (const std::int64_t rest = extent % transpose_block; rest > 0) {
    paired.axes[0].extent = rest;
    parts.push_back({paired, scaled(strides, extent - rest)});
  }
  return parts;
}

}  // namespace ember::detail::cpu
