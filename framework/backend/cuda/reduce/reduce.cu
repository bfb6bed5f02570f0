// The reduction kernels. A line is all that reduces to one result, and a thread group works on
// each. Too few lines to fill a GPU are cut into chunks, whose partial results a second kernel
// combines. The cut depends on the shapes alone.

#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/reducers.cuh"
#include "framework/backend/cuda/vector/strided.cuh"
#include "framework/backend/plans/reduce_dtype.hpp"

namespace ember::detail::cuda {
namespace {

/// The operands of the plans. Over reduced axes, `place` counts the elements of a line.
enum Operand : std::uint8_t { source, place, result };

/// About as many as a large GPU runs at once.
constexpr std::int64_t enough_threads = std::int64_t{1} << 18;
/// The fewest strips for each thread that are worth a second kernel.
constexpr std::int64_t min_strips_per_thread = 16;

struct Problem {
  Problem(Queue& own, const Reduce& plan, const Tensor& from, DimSet dims, const Tensor& to)
      : queue(own), input(from), out(to), positions(plan.positions) {
    const Layout* const layout = input.numel() > 0 ? &input.layout() : nullptr;
    const bool locates = positions.defined();
    kept = LoopPlan(out.shape(),
                    std::array{layout, locates ? &positions.layout() : nullptr, &out.layout()});
    Shape shape = input.shape();
    for (int dim = 0; dim < input.dim(); ++dim) {
      if (!dims.contains(dim)) shape[dim] = 1;
    }
    const Layout row_major = Layout::contiguous(shape);
    reduced = LoopPlan(shape, std::array{layout, locates ? &row_major : nullptr});
  }

  [[nodiscard]] bool reduces_columns() const {
    const LoopPlan::Axis& across = kept.axes[0];
    const LoopPlan::Axis& along = reduced.axes[0];
    return across.extent > 1 && along.strides[source] > across.strides[source];
  }

  Queue& queue;
  const Tensor& input;
  const Tensor& out;
  const Tensor& positions;
  LoopPlan kept;
  LoopPlan reduced;
};

/// Where the results go.
struct Results {
  OffsetCalculator<3> kept;
  void* out;
  DType dtype;
  std::int64_t* positions;

  template <class R>
  __device__ void put(const R& reducer, const typename R::Accumulator& all,
                      std::int64_t line) const {
    const auto offsets = kept.at(line);
    store_as(reducer.finish(all), out, dtype, offsets[result]);
    if constexpr (requires { all.position; }) positions[offsets[place]] = all.position;
  }
};

template <class R>
struct Reduction {
  R reducer;
  Elements<typename R::Lane> input;
  Strips<2, lanes_of<typename R::Lane>> strips;
  Results results;
  FastDivmod lines;
  std::int64_t chunk_strips;
  typename R::Accumulator* partials;  ///< [chunks, lines], or null for a single chunk
};

template <class R>
__global__ void reduce_kernel(const __grid_constant__ Reduction<R> task, BlockReduce reduction) {
  reduction.for_each_line([&](std::int64_t part, bool in_bounds) {
    const auto [chunk, line] = task.lines.divide(part);
    const std::int64_t start = task.results.kept.at(line)[source];
    const std::int64_t end = minimum((chunk + 1) * task.chunk_strips, task.strips.count());
    typename R::Accumulator acc = task.reducer.init();
    for (std::int64_t i = chunk * task.chunk_strips + reduction.rank(); i < end;
         i += reduction.size()) {
      const auto [offsets, count] = task.strips.at(i);
      const auto x = task.input.read(start + offsets[source], count, task.strips.stride(source));
      task.reducer.add(acc, {x, count, offsets[place], task.strips.stride(place)});
    }
    acc = reduction.reduce(acc, task.reducer);
    if (!in_bounds || reduction.rank() != 0) return;
    if (task.partials == nullptr) return task.results.put(task.reducer, acc, line);
    task.partials[part] = acc;
  });
}

template <class R>
__global__ void combine_chunks_kernel(const __grid_constant__ Reduction<R> task,
                                      std::int64_t chunks) {
  for_each_line_of_row(task.lines.value(), [&](std::int64_t line, bool in_bounds) {
    typename R::Accumulator acc = task.reducer.init();
#pragma unroll 1
    for (std::int64_t chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x)
      acc = task.reducer(acc, task.partials[chunk * task.lines.value() + line]);
    acc = block_x_reduce(acc, task.reducer);
    if (in_bounds && threadIdx.x == 0) task.results.put(task.reducer, acc, line);
  });
}

template <class R>
void run(const Problem& problem, const R& reducer) {
  using Accumulator = typename R::Accumulator;
  const Strips<2, lanes_of<typename R::Lane>> strips(problem.reduced);
  const std::int64_t lines = problem.out.numel();
  const bool by_columns = problem.reduces_columns();
  const dim3 block = BlockReduce(lines, strips.count(), by_columns).grid().threads;
  const std::int64_t group_size = by_columns ? block.y : block.x;
  const std::int64_t chunks =
      std::max<std::int64_t>(std::min(enough_threads / (lines * group_size),
                                      strips.count() / (group_size * min_strips_per_thread)),
                             1);
  const Tensor partials = chunks > 1 ? Tensor::empty({chunks, lines, sizeof(Accumulator)},
                                                     DType::uint8, problem.queue.device())
                                     : Tensor();

  const Results results{OffsetCalculator<3>(problem.kept), problem.out.bytes(), problem.out.dtype(),
                        problem.positions.data_or_null<std::int64_t>()};
  const Reduction<R> task{reducer,
                          Elements<typename R::Lane>::of_input(problem.input),
                          strips,
                          results,
                          FastDivmod(lines),
                          ceil_div(strips.count(), chunks),
                          partials.data_or_null<Accumulator>()};
  const BlockReduce reduction(lines * chunks, task.chunk_strips, by_columns);
  const Grid grid{block_count(ceil_div(lines * chunks, by_columns ? block.x : block.y)), block};
  launch(problem.queue, reduce_kernel<R>, grid, task, reduction);
  if (chunks > 1)
    launch(problem.queue, combine_chunks_kernel<R>, grid_for_lines(lines, chunks), task, chunks);
}

template <class T, class Op>
void run_extreme(const Problem& problem) {
  if (problem.positions.defined()) return run(problem, ArgExtremum<T, Op>());
  run(problem, Fold<T, Op>());
}

template <class T>
void run_norm(const Problem& problem, double order) {
  if (order == highest<double>()) return run(problem, Fold<T, MaxOp>{Transform::magnitude});
  if (order == lowest<double>()) return run(problem, Fold<T, MinOp>{Transform::magnitude});
  const Transform transform = order == 0   ? Transform::nonzero
                              : order == 1 ? Transform::magnitude
                              : order == 2 ? Transform::square
                                           : Transform::power;
  run(problem, Fold<T, SumOp>{transform, order});
}

template <class T>
void reduce_as(const Problem& problem, const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  if (kind == sum) return run(problem, Fold<T, SumOp>());
  if (kind == prod) return run(problem, Fold<T, ProductOp>());
  if (kind == max) return run_extreme<T, MaxOp>(problem);
  if (kind == min) return run_extreme<T, MinOp>(problem);
  if constexpr (std::floating_point<T>) {
    const auto length = static_cast<double>(problem.reduced.count());
    if (kind == any)
      return run(problem, Fold<T, MaxOp>{.transform = Transform::nonzero, .identity = 0});
    if (kind == all) return run(problem, Fold<T, ProductOp>{Transform::nonzero});
    if (kind == mean) return run(problem, Fold<T, SumOp>{.divisor = length});
    if (kind == logsumexp) return run(problem, LogSumExp<T>());
    if (kind == norm) return run_norm<T>(problem, plan.parameter);
    run(problem, Variance{plan.parameter, kind == stddev});
  } else {
    refuse_dtype("a reduction", dtype_of<T>);
  }
}

}  // namespace

void CudaBackend::reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out) {
  if (out.numel() == 0) return;
  const Problem problem(queue_, plan, input, dims, out);
  switch (reduce_dtype(plan, input.dtype(), out.dtype())) {
    case DType::float32: reduce_as<float>(problem, plan); break;
    case DType::float64: reduce_as<double>(problem, plan); break;
    default: reduce_as<std::int64_t>(problem, plan);
  }
  learn_from_reduce(plan, input, dims, out);
}

}  // namespace ember::detail::cuda
