// Long windows at stride 1, along one axis. A thread takes a run of neighbouring windows. It folds
// the elements that they share once, and extends that to both sides, so 7 windows of 64 cost 70
// reads. Nothing is ever subtracted, which would go wrong after an infinity.

#include "framework/backend/cuda/pool/folds.cuh"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// It is odd, which avoids bank conflicts in shared memory.
constexpr int run_length = 7;
constexpr int staging_block = 128;
constexpr std::int64_t max_staged_bytes = std::int64_t{32} << 10;

/// The tensors are [outer, axis, inner], and runs are numbered [outer, runs, inner].
template <class Fold>
struct Slide {
  using T = typename Fold::Value;
  using Position = typename Fold::Position;

  Pooling plan;
  WindowAxis axis;
  FastDivmod runs;
  FastDivmod inner;
  FastDivmod plane;  ///< of the input
  PlaneData<T, const Position> from;
  PlaneData<T, Position> to;

  /// Folds the windows from `first` on. `read(i)` is element i of their line.
  template <class Read>
  __device__ void fold_run(std::int64_t first, Read read, Fold (&folds)[run_length]) const {
    const auto element = [&](std::int64_t i) {
      return i >= 0 && i < axis.input ? Fold::of(read(i), i) : Fold{};
    };
    const std::int64_t start = first - axis.padding;
    const std::int64_t end = std::min(start + axis.kernel, axis.input);
    Fold shared;
#pragma unroll 4
    for (std::int64_t i = std::max<std::int64_t>(start + run_length - 1, 0); i < end; ++i)
      shared = shared.then(Fold::of(read(i), i));
    folds[run_length - 1] = shared;
#pragma unroll
    for (int r = run_length - 2; r >= 0; --r) folds[r] = element(start + r).then(folds[r + 1]);
    Fold after;
#pragma unroll
    for (int r = 1; r < run_length; ++r) {
      after = after.then(element(start + axis.kernel + r - 1));
      folds[r] = folds[r].then(after);
    }
  }

  /// Gives `write(r, value, position)` each result of a run, whose line starts at offset `line` of
  /// the input. The position is 0 if none is wanted.
  template <class Write>
  __device__ void write_run(const Fold (&folds)[run_length], std::int64_t first, std::int64_t line,
                            Write write) const {
#pragma unroll
    for (int r = 0; r < run_length; ++r) {
      if (first + r >= axis.output) break;
      if constexpr (Fold::is_max) {
        write(r, folds[r].max, position_of(line + folds[r].at * inner.value()));
      } else {
        write(r, folds[r].result(static_cast<T>(divisor(first + r))), 0);
      }
    }
  }

  [[nodiscard]] __device__ Position position_of(std::int64_t winner) const {
    if (to.positions == nullptr) return 0;
    if (from.positions != nullptr) return from.positions[winner];
    return static_cast<Position>(plane.divide(winner).remainder);
  }

  __device__ void put(std::int64_t i, T value, Position position) const {
    to.set_value(i, value);
    if (Fold::is_max && to.positions != nullptr) to.positions[i] = position;
  }

  [[nodiscard]] __device__ std::int64_t divisor(std::int64_t window) const {
    if (plan.kind == Pooling::Kind::sum) return plan.divisor;
    if (plan.count_padding) return axis.kernel;
    const std::int64_t start = axis.position(window);
    return std::min(start + axis.kernel, axis.input) - std::max<std::int64_t>(start, 0);
  }

  /// Straight from memory, which suits an axis other than the innermost.
  __device__ void operator()(std::int64_t run) const {
    const auto [row, column] = inner.divide(run);
    const auto [outer, index] = runs.divide(row);
    const std::int64_t first = index * run_length;
    const std::int64_t line = outer * axis.input * inner.value() + column;
    Fold folds[run_length];
    fold_run(first, [&](std::int64_t i) { return from.value(line + i * inner.value()); }, folds);
    const std::int64_t at = (outer * axis.output + first) * inner.value() + column;
    write_run(folds, first, line, [&](int r, T value, Position position) {
      put(at + r * inner.value(), value, position);
    });
  }
};

/// For contiguous lines. A block's runs read one stretch of the input and write one of the result.
/// Both pass through shared memory, so that global accesses are coalesced.
template <class Fold>
__global__ void slide_staged(const __grid_constant__ Slide<Fold> slide, std::int64_t count) {
  using T = typename Fold::Value;
  __shared__ T values[staging_block * run_length];
  __shared__ typename Fold::Position positions[Fold::is_max ? staging_block * run_length : 1];
  T* const staged = dynamic_shared<T>();
  const WindowAxis& axis = slide.axis;

  // The offsets of a run's first window and of its first element, each moved on by `more`.
  const auto output_at = [&](std::int64_t run, std::int64_t more) {
    const auto [line, index] = slide.runs.divide(run);
    return line * axis.output + std::min(index * run_length + more, axis.output);
  };
  const auto input_at = [&](std::int64_t run, std::int64_t more) {
    const auto [line, index] = slide.runs.divide(run);
    const std::int64_t i = std::max<std::int64_t>(index * run_length - axis.padding + more, 0);
    return line * axis.input + std::min(i, axis.input);
  };
  const std::int64_t first_run = std::int64_t{blockIdx.x} * staging_block;
  const std::int64_t last_run = std::min(first_run + staging_block, count) - 1;
  const std::int64_t input_start = input_at(first_run, 0);
  const std::int64_t output_start = output_at(first_run, 0);
  const auto inputs =
      static_cast<unsigned>(input_at(last_run, axis.kernel + run_length - 1) - input_start);
  const auto outputs = static_cast<unsigned>(output_at(last_run, run_length) - output_start);

#pragma unroll 4
  for (unsigned i = threadIdx.x; i < inputs; i += staging_block)
    staged[i] = slide.from.value(input_start + i);
  __syncthreads();
  if (const std::int64_t run = first_run + threadIdx.x; run <= last_run) {
    const FastDivmod::Result place = slide.runs.divide(run);
    const std::int64_t first = place.remainder * run_length;
    const std::int64_t line = place.quotient * axis.input;
    Fold folds[run_length];
    slide.fold_run(
        first, [&](std::int64_t i) { return staged[static_cast<int>(line - input_start + i)]; },
        folds);
    const std::int64_t at = output_at(run, 0) - output_start;
    slide.write_run(folds, first, line, [&](int r, T value, typename Fold::Position position) {
      values[at + r] = value;
      if (Fold::is_max) positions[at + r] = position;
    });
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < outputs; i += staging_block)
    slide.put(output_start + i, values[i], Fold::is_max ? positions[i] : 0);
}

}  // namespace

bool suits_sliding(const Pooling& plan, int axis) {
  const WindowAxis& own = plan.axes[axis];
  return !plan.adaptive && own.stride == 1 && own.dilation == 1 && own.kernel >= run_length - 1;
}

void slide_windows(Queue& queue, const Pooling& plan, int axis, const Planes& from,
                   const Planes& to) {
  const WindowAxis& own = plan.axes[axis];
  std::int64_t inner = 1;
  for (int other = axis + 1; other < max_window_axes; ++other) inner *= plan.axes[other].output;
  const std::int64_t runs = ceil_div(own.output, run_length);
  const std::int64_t count = to.values.numel() / own.output * runs;
  // Each line that a block touches has one window's worth of elements more than it has windows.
  const std::int64_t lines = ceil_div(staging_block, runs) + 1;
  const std::int64_t staged_bytes =
      (staging_block * run_length + lines * std::min(own.kernel, own.input)) *
      size_of(widened(to.values.dtype()));

  dispatch_fold(plan, to, [&]<class Fold>() {
    using Own = Slide<Fold>;
    const Own slide{plan,
                    own,
                    FastDivmod(runs),
                    FastDivmod(inner),
                    FastDivmod(plan.input_plane()),
                    decltype(Own::from)(from),
                    decltype(Own::to)(to)};
    if (inner > 1 || staged_bytes > max_staged_bytes) return for_each(queue, count, slide);
    launch(queue, slide_staged<Fold>,
           {block_count(ceil_div(count, staging_block)), staging_block,
            static_cast<std::size_t>(staged_bytes)},
           slide, count);
  });
}

}  // namespace ember::detail::cuda
