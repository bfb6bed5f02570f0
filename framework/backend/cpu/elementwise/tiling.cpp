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

TileAccess::TileAccess(const LoopPlan& tile, int operand) {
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
  if (kind_ != Kind::scattered) return;

  const int first = tile.axes[0].extent >= shortest_run ? 1 : 0;
  run_ = first == 1 ? tile.axes[0].extent : 1;
  step_ = tile.axes[0].strides[operand];
  run_starts_.resize(static_cast<std::size_t>(covered / run_));
  std::int64_t known = 1;
  for (int axis = first; axis < tile.rank; ++axis) {
    const std::int64_t end = known * tile.axes[axis].extent;
    for (std::int64_t i = known; i < end; ++i) {
      run_starts_[i] = run_starts_[i - known] + tile.axes[axis].strides[operand];
    }
    known = end;
  }
}

/// Calls `move(offset in the tile, offset when packed, bytes)`, all in bytes.
template <class Move>
void TileAccess::for_each_run(std::int64_t count, std::int64_t size, Move move) const {
  const std::int64_t* const starts = run_starts_.data();
  const std::int64_t run = run_;
  const std::int64_t step = step_;
  with_word(size, [=](auto word) {
    constexpr std::int64_t bytes = sizeof word;
    if (run == 1) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) move(starts[i] * bytes, i * bytes, bytes);
      return;
    }
    for (std::int64_t done = 0, index = 0; done < count; done += run, ++index) {
      const std::int64_t length = std::min(run, count - done);
      const std::int64_t start = starts[index];
      if (step == 1) {
        move(start * bytes, done * bytes, length * bytes);
      } else {
        for (std::int64_t i = 0; i < length; ++i)
          move((start + i * step) * bytes, (done + i) * bytes, bytes);
      }
    }
  });
}

void TileAccess::gather(const std::byte* tile, std::byte* packed, std::int64_t count,
                        std::int64_t size) const {
  for_each_run(count, size, [=](std::int64_t in_tile, std::int64_t in_packed, std::size_t bytes) {
    std::memcpy(packed + in_packed, tile + in_tile, bytes);
  });
}

void TileAccess::scatter(const std::byte* packed, std::byte* tile, std::int64_t count,
                         std::int64_t size) const {
  for_each_run(count, size, [=](std::int64_t in_tile, std::int64_t in_packed, std::size_t bytes) {
    std::memcpy(tile + in_tile, packed + in_packed, bytes);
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
