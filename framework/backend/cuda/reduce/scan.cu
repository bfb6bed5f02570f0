// Prefix sums and the other scans, in an order that the shape alone decides. Floats are combined in
// float64. Where lines are too few for the device, they are cut into chunks: a first pass finds
// each chunk's total, and a second starts from the totals before.

#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/backend/formulas/scan.hpp"

namespace ember::detail::cuda {
namespace {

constexpr int scan_lanes = 4;  ///< the elements that a thread takes in one step
constexpr std::int64_t steps_per_chunk = 8;
constexpr std::int64_t enough_threads = 65536;

/// A task is one chunk of one line, and has a thread group. Tasks are numbered [outer, chunk,
/// inner].
template <class Fold, class T>
struct ScanPass {
  scans::Lines<Fold, T> lines;
  std::int64_t length;
  std::int64_t chunk_length;
  FastDivmod chunks;
  FastDivmod inner;
  std::int64_t tasks;
  const typename Fold::State* ends;  ///< the running state at each task's end, or null
  typename Fold::State* totals;      ///< if not null, gets each task's own state, and no results
};

template <class Fold, class T>
__global__ void scan_chunks(const __grid_constant__ ScanPass<Fold, T> pass) {
  using State = typename Fold::State;
  for_each_line_of_row(pass.tasks, [&](std::int64_t task, bool in_bounds) {
    const auto [row, column] = pass.inner.divide(task);
    const auto [outer, chunk] = pass.chunks.divide(row);
    const std::int64_t step = pass.lines.step;
    const std::int64_t line = outer * pass.length * pass.inner.value() + column;
    const std::int64_t end = std::min(pass.length, (chunk + 1) * pass.chunk_length);
    State before = Fold::identity();
    if (pass.ends != nullptr && chunk > 0) before = pass.ends[task - pass.inner.value()];

    for (std::int64_t start = chunk * pass.chunk_length; start < end;
         start += blockDim.x * scan_lanes) {
      const std::int64_t first = start + threadIdx.x * scan_lanes;
      const std::int64_t count = end - first;
      const std::int64_t at = line + first * step;
      Packet<T, scan_lanes> elements = {};
      if (count > 0) elements = load<T, scan_lanes>(pass.lines.input + at, count, step);
      State own[scan_lanes];
      State total = Fold::identity();
#pragma unroll
      for (int i = 0; i < scan_lanes; ++i) {
        if (i < count)
          total = Fold::combine(total, pass.lines.state_of(elements[i], at + i * step, first + i));
        own[i] = total;
      }

      State earlier = Fold::identity();  // the threads before this one
      for (int distance = 1; distance < static_cast<int>(blockDim.x); distance *= 2) {
        const State other = shuffle_xor(total, distance);
        const bool is_later = (threadIdx.x & distance) != 0;
        if (is_later) earlier = Fold::combine(other, earlier);
        total = Fold::combine(is_later ? other : total, is_later ? total : other);
      }
      const State base = Fold::combine(before, earlier);
      before = Fold::combine(before, total);
      if (pass.totals != nullptr || count <= 0 || !in_bounds) continue;
#pragma unroll
      for (int i = 0; i < scan_lanes; ++i) {
        if (i < count) elements[i] = pass.lines.finish(Fold::combine(base, own[i]), at + i * step);
      }
      store(elements, pass.lines.out + at, count, step);
    }
    if (pass.totals != nullptr && threadIdx.x == 0 && in_bounds) pass.totals[task] = before;
  });
}

/// `shape` is [outer, length, inner].
template <class Fold, class T>
void scan_lines(Queue& queue, const scans::Lines<Fold, T>& lines, const Shape& shape,
                Device device) {
  using State = typename Fold::State;
  const std::int64_t length = shape[1];
  const std::int64_t inner = shape[2];
  const std::int64_t count = shape[0] * inner;
  // Reads are coalesced: along one line where it is contiguous, else across lines.
  const std::int64_t group_size =
      inner == 1 ? next_power_of_two(ceil_div(length, scan_lanes), warp_size) : 1;
  const std::int64_t chunk =
      count * group_size < enough_threads ? group_size * scan_lanes * steps_per_chunk : length;
  const std::int64_t chunks = ceil_div(length, chunk);
  ScanPass<Fold, T> pass{.lines = lines,
                         .length = length,
                         .chunk_length = chunk,
                         .chunks = FastDivmod(chunks),
                         .inner = FastDivmod(inner),
                         .tasks = count * chunks,
                         .ends = nullptr,
                         .totals = nullptr};
  const Grid grid = grid_for_lines(pass.tasks, group_size);

  Tensor ends;
  if (chunks > 1) {
    const Shape bytes{pass.tasks * std::int64_t{sizeof(State)}};
    const Tensor totals = Tensor::empty(bytes, DType::uint8, device);
    ends = totals.empty_like(totals.dtype());
    const scans::Lines<Fold, State> states{.input = reinterpret_cast<State*>(totals.bytes()),
                                           .out = reinterpret_cast<State*>(ends.bytes()),
                                           .step = inner};
    pass.totals = reinterpret_cast<State*>(totals.bytes());
    launch(queue, scan_chunks<Fold, T>, grid, pass);
    scan_lines(queue, states, {shape[0], chunks, inner}, device);
    pass.ends = states.out;
    pass.totals = nullptr;
  }
  launch(queue, scan_chunks<Fold, T>, grid, pass);
}

template <class T>
void prefix_sums(Queue& queue, const Tensor& input, bool reversed, const Tensor& out) {
  const Scan tensors{.reversed = reversed, .input = input, .out = out};
  scan_lines(queue, scans::lines_of<scans::Sum<scans::Wide<T>>, T>(tensors), out.shape(),
             out.device());
}

}  // namespace

void CudaBackend::cumsum(const Tensor& input, bool reversed, const Tensor& out) {
  if (out.numel() == 0) return;
  if (out.dtype() == DType::int64) return prefix_sums<std::int64_t>(queue_, input, reversed, out);
  dispatch_wide("cumsum", out.dtype(),
                [&]<class T>() { prefix_sums<T>(queue_, input, reversed, out); });
}

void CudaBackend::scan(const Scan& plan) {
  if (plan.out.numel() == 0) return;
  scans::with_lines(plan, [&](const auto& lines) {
    scan_lines(queue_, lines, plan.out.shape(), plan.out.device());
  });
  if (plan.indices.defined()) learn_from_positions(plan.indices, plan.out.size(1));
}

}  // namespace ember::detail::cuda
