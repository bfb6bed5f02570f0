// Copies within a device and between devices. Within one dtype, every bit is kept.

#include "framework/backend/common/backwards.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/strided.cuh"

namespace ember::detail::cuda {
namespace {

enum Operand : std::uint8_t { target, source };

template <class Bits>
void copy_strips(Queue& queue, const LoopPlan& plan, const Bits* from, Bits* to) {
  const Strips<2, lanes_of<Bits>> strips(plan);
  for_each(queue, strips.count(), [=] __device__(std::int64_t number) {
    const auto [offsets, count] = strips.at(number);
    store(load<Bits, lanes_of<Bits>>(from + offsets[source], count, strips.stride(source)),
          to + offsets[target], count, strips.stride(target));
  });
}

constexpr int tile_side = 32;
constexpr int tile_threads = 8;  ///< along y

/// The target is contiguous along `across`, and the source along `down`.
struct Transposition {
  LoopPlan::Axis across;
  LoopPlan::Axis down;
  FastDivmod tiles_across;
  FastDivmod tiles_down;
  OffsetCalculator<2> outer;
  std::int64_t tiles;
};

/// A tile passes through shared memory, so that both its reads and its writes are coalesced.
template <class Bits>
__global__ void transpose_kernel(const __grid_constant__ Transposition plan, const Bits* from,
                                 Bits* to) {
  __shared__ Bits tile[tile_side][tile_side + 1];  // the padding avoids bank conflicts
  for (std::int64_t number = blockIdx.x; number < plan.tiles; number += gridDim.x) {
    const auto [band, tile_x] = plan.tiles_across.divide(number);
    const auto [matrix, tile_y] = plan.tiles_down.divide(band);
    const auto offsets = plan.outer.at(matrix);
    const std::int64_t left = tile_x * tile_side;
    const std::int64_t top = tile_y * tile_side;
#pragma unroll
    for (int i = 0; i < tile_side; i += tile_threads) {
      const std::int64_t x = left + threadIdx.y + i;
      const std::int64_t y = top + threadIdx.x;
      if (x < plan.across.extent && y < plan.down.extent)
        tile[threadIdx.y + i][threadIdx.x] =
            from[offsets[source] + x * plan.across.strides[source] + y];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < tile_side; i += tile_threads) {
      const std::int64_t x = left + threadIdx.x;
      const std::int64_t y = top + threadIdx.y + i;
      if (x < plan.across.extent && y < plan.down.extent)
        to[offsets[target] + y * plan.down.strides[target] + x] =
            tile[threadIdx.x][threadIdx.y + i];
    }
    __syncthreads();
  }
}

/// Empty unless the plan transposes two axes that fill half a tile.
std::optional<Transposition> as_transposition(LoopPlan plan) {
  const LoopPlan::Axis across = plan.axes[0];
  if (across.strides[target] != 1 || across.strides[source] <= 1) return {};
  for (int axis = 1; axis < plan.rank; ++axis) {
    const LoopPlan::Axis down = plan.axes[axis];
    if (down.strides[source] != 1 || std::min(across.extent, down.extent) < tile_side / 2) continue;
    std::swap(plan.axes[1], plan.axes[axis]);
    const FastDivmod tiles_across(ceil_div(across.extent, tile_side));
    const FastDivmod tiles_down(ceil_div(down.extent, tile_side));
    const std::int64_t tiles = tiles_across.value() * tiles_down.value() * plan.count(2);
    return Transposition{across, down, tiles_across, tiles_down, OffsetCalculator<2>(plan, 2),
                         tiles};
  }
  return {};
}

template <class Bits>
void copy_bits(Queue& queue, const Tensor& from, const Tensor& to) {
  const LoopPlan plan(to.shape(), std::array{&to.layout(), &from.layout()});
  if (const auto transposition = as_transposition(plan)) {
    launch(queue, transpose_kernel<Bits>,
           {block_count(transposition->tiles), dim3(tile_side, tile_threads)}, *transposition,
           from.data<const Bits>(), to.data<Bits>());
  } else {
    copy_strips(queue, plan, from.data<const Bits>(), to.data<Bits>());
  }
}

/// Between contiguous tensors of one dtype and size.
void transfer(const Tensor& from, const Tensor& to) {
  const auto bytes = static_cast<std::size_t>(to.numel() * size_of(to.dtype()));
  if (to.device().is_cpu())
    return queue_for(from.device()).download(from.address(), to.bytes(), bytes);
  Queue& queue = queue_for(to.device());
  if (from.device().is_cpu()) return queue.upload(from.address(), to.bytes(), bytes);
  if (from.device() == to.device()) return queue.copy(from.address(), to.bytes(), bytes);
  queue.copy_from(queue_for(from.device()), from.address(), to.bytes(), bytes);
}

}  // namespace

void CudaBackend::copy(const Tensor& from, const Tensor& to) {
  if (to.numel() == 0) return;
  const bool takes_bytes =
      to.is_contiguous() && to.dtype() == from.dtype() && to.numel() == from.numel();
  if (takes_bytes && (from.is_contiguous() || from.device() != to.device())) {
    const Tensor packed = contiguous(from);
    transfer(packed, to);
    learn_from_copy(packed, to);
  } else if (from.device() != to.device()) {
    copy_into(on_device(from, to.device()), to);
  } else if (from.dtype() != to.dtype()) {
    const MapInput input = from;
    map(Map::identity, from.dtype(), {&input, 1}, to);
  } else {
    dispatch_bits(to.dtype(), [&]<class Bits>() { copy_bits<Bits>(queue_, from, to); });
    learn_from_copy(from, to);
  }
}

void CudaBackend::flip(const Tensor& from, DimSet dims, const Tensor& to) {
  if (to.numel() == 0) return;
  const Tensor reversed = from.view(backwards(from.layout(), dims));
  dispatch_bits(to.dtype(), [&]<class Bits>() { copy_bits<Bits>(queue_, reversed, to); });
  learn_from_gather(from, to);
}

}  // namespace ember::detail::cuda
