// Prefix sums, in an order that the shape alone decides. Floats are added in float64. Where lines
// are too few for the device, they are cut into chunks: a first pass finds each chunk's total, and
// a second starts from the totals before.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

constexpr int lanes = 4;  ///< the elements that a thread takes in one step
constexpr std::int64_t steps_per_chunk = 8;
constexpr std::int64_t enough_threads = 65536;

template <class T>
using SumOf = std::conditional_t<std::floating_point<T>, double, std::uint64_t>;

/// A task is one chunk of one line, and has a thread group. Tasks are numbered [outer, chunk,
/// inner].
template <class T>
struct Scan {
  const T* input;  ///< where the first line starts
  T* out;          ///< likewise, or null
  std::int64_t length;
  std::int64_t step;
  std::int64_t chunk_length;
  FastDivmod chunks;
  FastDivmod inner;
  std::int64_t tasks;
  const SumOf<T>* ends;  ///< the running sum at each task's end, or null
  SumOf<T>* totals;      ///< each task's own sum, or null
};

template <class T>
__global__ void scan_chunks(const __grid_constant__ Scan<T> scan) {
  using Sum = SumOf<T>;
  for_each_line_of_row(scan.tasks, [&](std::int64_t task, bool in_bounds) {
    const auto [row, column] = scan.inner.divide(task);
    const auto [outer, chunk] = scan.chunks.divide(row);
    const std::int64_t line = outer * scan.length * scan.inner.value() + column;
    const std::int64_t end = std::min(scan.length, (chunk + 1) * scan.chunk_length);
    Sum before = scan.ends != nullptr && chunk > 0 ? scan.ends[task - scan.inner.value()] : 0;

    for (std::int64_t start = chunk * scan.chunk_length; start < end; start += blockDim.x * lanes) {
      const std::int64_t first = start + threadIdx.x * lanes;
      const std::int64_t count = end - first;
      const std::int64_t at = line + first * scan.step;
      Packet<T, lanes> elements = {};
      if (count > 0) elements = load<T, lanes>(scan.input + at, count, scan.step);
      Sum own[lanes];
      Sum total = 0;
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        own[i] = total += i < count ? static_cast<Sum>(elements[i]) : 0;

      Sum base = before;
      for (int distance = 1; distance < static_cast<int>(blockDim.x); distance *= 2) {
        const Sum other = shuffle_xor(total, distance);
        if ((threadIdx.x & distance) != 0) base += other;
        total += other;
      }
      before += total;
      if (scan.out == nullptr || count <= 0 || !in_bounds) continue;
#pragma unroll
      for (int i = 0; i < lanes; ++i) elements[i] = static_cast<T>(base + own[i]);
      store(elements, scan.out + at, count, scan.step);
    }
    if (scan.totals != nullptr && threadIdx.x == 0 && in_bounds) scan.totals[task] = before;
  });
}

template <class T>
void prefix_sums(Queue& queue, const Tensor& input, bool reversed, const Tensor& out) {
  const std::int64_t length = input.size(1);
  const std::int64_t inner = input.size(2);
  const std::int64_t lines = input.size(0) * inner;
  // Reads are coalesced: along one line where it is contiguous, else across lines.
  const std::int64_t group_size =
      inner == 1 ? next_power_of_two(ceil_div(length, lanes), warp_size) : 1;
  const std::int64_t chunk =
      lines * group_size < enough_threads ? group_size * lanes * steps_per_chunk : length;
  const std::int64_t chunks = ceil_div(length, chunk);
  const std::int64_t first = reversed ? (length - 1) * inner : 0;
  Scan<T> scan{.input = input.data<const T>() + first,
               .out = nullptr,
               .length = length,
               .step = reversed ? -inner : inner,
               .chunk_length = chunk,
               .chunks = FastDivmod(chunks),
               .inner = FastDivmod(inner),
               .tasks = lines * chunks,
               .ends = nullptr,
               .totals = nullptr};
  const Grid grid = grid_for_lines(scan.tasks, group_size);

  Tensor ends;
  if (chunks > 1) {
    using Stored = std::conditional_t<std::floating_point<T>, double, std::int64_t>;
    const Tensor totals =
        Tensor::empty({input.size(0), chunks, inner}, dtype_of<Stored>, input.device());
    scan.totals = totals.data<SumOf<T>>();
    launch(queue, scan_chunks<T>, grid, scan);
    ends = totals.empty_like(totals.dtype());
    prefix_sums<Stored>(queue, totals, false, ends);
  }
  scan.out = out.data<T>() + first;
  scan.ends = ends.data_or_null<const SumOf<T>>();
  scan.totals = nullptr;
  launch(queue, scan_chunks<T>, grid, scan);
}

}  // namespace

void CudaBackend::cumsum(const Tensor& input, bool reversed, const Tensor& out) {
  if (out.numel() == 0) return;
  if (out.dtype() == DType::int64) return prefix_sums<std::int64_t>(queue_, input, reversed, out);
  dispatch_wide("cumsum", out.dtype(),
                [&]<class T>() { prefix_sums<T>(queue_, input, reversed, out); });
}

}  // namespace ember::detail::cuda
