// Kernels on chosen rows of a table.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/rows/rows.hpp"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

enum class Into : bool { list, table };

/// A thread moves one `Unit` of one row.
template <class Unit>
void move_units(Queue& queue, Into into, const Tensor& table, const Tensor& rows,
                const Tensor& list) {
  constexpr auto unit = static_cast<std::int64_t>(sizeof(Unit));
  const FastDivmod width(list.size(1) * size_of(list.dtype()) / unit);
  const std::int64_t stride = table.stride(0) * size_of(list.dtype()) / unit;
  const auto* const picks = rows.data<const std::int64_t>();
  const Unit* const from = (into == Into::table ? list : table).data<const Unit>();
  Unit* const to = (into == Into::table ? table : list).data<Unit>();
  for_each(queue, list.size(0) * width.value(), [=] __device__(std::int64_t i) {
    const auto [row, column] = width.divide(i);
    const std::int64_t place = picks[row] * stride + column;
    to[into == Into::table ? place : i] = from[into == Into::table ? i : place];
  });
}

/// In 16-byte packets where every row allows it.
void move_rows(Queue& queue, Into into, const Tensor& table, const Tensor& rows,
               const Tensor& list) {
  using Widest = Packet<std::uint32_t>;
  const auto steps =
      static_cast<std::uintptr_t>((list.size(1) | table.stride(0)) * size_of(list.dtype()));
  const std::uintptr_t addresses = reinterpret_cast<std::uintptr_t>(table.address()) |
                                   reinterpret_cast<std::uintptr_t>(list.address());
  if ((steps | addresses) % sizeof(Widest) == 0)
    return move_units<Widest>(queue, into, table, rows, list);
  dispatch_bits(list.dtype(), [&]<class T>() { move_units<T>(queue, into, table, rows, list); });
}

/// A thread group for each pair of rows.
template <class S>
__global__ void dot_rows(const S* a, const std::int64_t* a_rows, const S* b,
                         const std::int64_t* b_rows, std::int64_t width, std::int64_t pairs,
                         S* out) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  for_each_line_of_row(pairs, [&](std::int64_t pair, bool in_bounds) {
    const S* const left = a + a_rows[pair] * width;
    const S* const right = b + b_rows[pair] * width;
    double sum = 0;
    for (std::int64_t at = threadIdx.x * lanes; at < width; at += blockDim.x * lanes) {
      const auto x = load<T, lanes>(left + at, width - at);
      const auto y = load<T, lanes>(right + at, width - at);
      T part = 0;
#pragma unroll
      for (int i = 0; i < lanes; ++i) part += at + i < width ? x[i] * y[i] : 0;
      sum += part;
    }
    sum = block_x_reduce(sum, Plus{});
    if (threadIdx.x == 0 && in_bounds) out[pair] = cast<S>(static_cast<T>(sum));
  });
}

}  // namespace

void copy_rows(Queue& queue, const Tensor& table, const Tensor& rows, const Tensor& out) {
  move_rows(queue, Into::list, table, rows, out);
}

void CudaBackend::put_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  move_rows(queue_, Into::table, table, rows, values);
}

void CudaBackend::add_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  update({.kind = UpdateRule::Kind::sgd, .lr = -1},
         {.parameter = table, .gradient = values, .rows = rows, .every_row = false});
}

void CudaBackend::gather_dot(const Tensor& a, const Tensor& a_rows, const Tensor& b,
                             const Tensor& b_rows, const Tensor& out) {
  const std::int64_t width = a.size(1);
  dispatch_floating("gather_dot", out.dtype(), [&]<class S>() {
    launch(queue_, dot_rows<S>, grid_for_lines(out.numel(), ceil_div(width, 2 * lanes_of<S>)),
           a.data<const S>(), a_rows.data<const std::int64_t>(), b.data<const S>(),
           b_rows.data<const std::int64_t>(), width, out.numel(), out.data<S>());
  });
}

}  // namespace ember::detail::cuda
