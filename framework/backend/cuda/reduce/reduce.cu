// Feeds the reducers. A line is all that reduces to one result, and a crew works on each. Too few
// lines to fill a GPU are cut into chunks, whose summaries a second kernel joins. The cut depends
// on the shapes alone.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reducers.cuh"
#include "framework/backend/cuda/strips.cuh"
#include "framework/backend/reduce_dtype.hpp"

namespace ember::detail::cuda {
namespace {

/// The operands of the plans. Over reduced axes, `place` counts the elements of a line.
enum Operand : std::uint8_t { source, place, result };

/// About as many as a large GPU runs at once.
constexpr std::int64_t enough_threads = std::int64_t{1} << 18;
/// The fewest strips for each thread that are worth a second kernel.
constexpr std::int64_t shortest_share = 16;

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

  [[nodiscard]] bool lies_side_by_side() const {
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
  Walk<3> kept;
  void* out;
  DType dtype;
  std::int64_t* positions;

  template <class R>
  __device__ void put(const R& reducer, const typename R::Summary& all, std::int64_t line) const {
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
  Divisor lines;
  std::int64_t chunk_strips;
  typename R::Summary* partials;  ///< [chunks, lines], or null for a single chunk
};

template <class R>
__global__ void reduce_kernel(const __grid_constant__ Reduction<R> task, Lines crews) {
  crews.each([&](std::int64_t part, bool is_real) {
    const auto [chunk, line] = task.lines.divide(part);
    const std::int64_t start = task.results.kept.at(line)[source];
    const std::int64_t end = minimum((chunk + 1) * task.chunk_strips, task.strips.count());
    typename R::Summary summary = task.reducer.none();
    for (std::int64_t i = chunk * task.chunk_strips + crews.rank(); i < end; i += crews.size()) {
      const auto [offsets, count] = task.strips.at(i);
      const auto x = task.input.read(start + offsets[source], count, task.strips.stride(source));
      task.reducer.add(summary, {x, count, offsets[place], task.strips.stride(place)});
    }
    summary = crews.join(summary, task.reducer);
    if (!is_real || crews.rank() != 0) return;
    if (task.partials == nullptr) return task.results.put(task.reducer, summary, line);
    task.partials[part] = summary;
  });
}

template <class R>
__global__ void join_chunks_kernel(const __grid_constant__ Reduction<R> task, std::int64_t chunks) {
  for_crew_lines(task.lines.value(), [&](std::int64_t line, bool is_real) {
    typename R::Summary summary = task.reducer.none();
#pragma unroll 1
    for (std::int64_t chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x)
      summary = task.reducer(summary, task.partials[chunk * task.lines.value() + line]);
    summary = join_crew(summary, task.reducer);
    if (is_real && threadIdx.x == 0) task.results.put(task.reducer, summary, line);
  });
}

template <class R>
void run(const Problem& problem, const R& reducer) {
  using Summary = typename R::Summary;
  const Strips<2, lanes_of<typename R::Lane>> strips(problem.reduced);
  const std::int64_t lines = problem.out.numel();
  const bool side_by_side = problem.lies_side_by_side();
  const dim3 block = Lines(lines, strips.count(), side_by_side).grid().threads;
  const std::int64_t crew = side_by_side ? block.y : block.x;
  const std::int64_t chunks = std::max<std::int64_t>(
      std::min(enough_threads / (lines * crew), strips.count() / (crew * shortest_share)), 1);
  const Tensor partials = chunks > 1 ? Tensor::empty({chunks, lines, sizeof(Summary)}, DType::uint8,
                                                     problem.queue.device())
                                     : Tensor();

  const Results results{Walk<3>(problem.kept), problem.out.bytes(), problem.out.dtype(),
                        problem.positions.data_or_null<std::int64_t>()};
  const Reduction<R> task{reducer,
                          Elements<typename R::Lane>(problem.input),
                          strips,
                          results,
                          Divisor(lines),
                          ceil_div(strips.count(), chunks),
                          partials.data_or_null<Summary>()};
  const Lines crews(lines * chunks, task.chunk_strips, side_by_side);
  const Grid grid{block_count(ceil_div(lines * chunks, side_by_side ? block.x : block.y)), block};
  launch(problem.queue, reduce_kernel<R>, grid, task, crews);
  if (chunks > 1)
    launch(problem.queue, join_chunks_kernel<R>, crews_for(lines, chunks), task, chunks);
}

template <class T, class Op>
void run_extreme(const Problem& problem) {
  if (problem.positions.defined()) return run(problem, Winner<T, Op>());
  run(problem, Fold<T, Op>());
}

template <class T>
void run_norm(const Problem& problem, double order) {
  if (order == highest<double>) return run(problem, Fold<T, Greatest>{Term::magnitude});
  if (order == lowest<double>) return run(problem, Fold<T, Least>{Term::magnitude});
  const Term term = order == 0   ? Term::truth
                    : order == 1 ? Term::magnitude
                    : order == 2 ? Term::square
                                 : Term::power;
  run(problem, Fold<T, Add>{term, order});
}

template <class T>
void reduce_as(const Problem& problem, const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  if (kind == sum) return run(problem, Fold<T, Add>());
  if (kind == prod) return run(problem, Fold<T, Multiply>());
  if (kind == max) return run_extreme<T, Greatest>(problem);
  if (kind == min) return run_extreme<T, Least>(problem);
  if constexpr (std::floating_point<T>) {
    const auto length = static_cast<double>(problem.reduced.count());
    if (kind == any) return run(problem, Fold<T, Greatest>{.term = Term::truth, .neutral = 0});
    if (kind == all) return run(problem, Fold<T, Multiply>{Term::truth});
    if (kind == mean) return run(problem, Fold<T, Add>{.divisor = length});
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
    case DType::float32: return reduce_as<float>(problem, plan);
    case DType::float64: return reduce_as<double>(problem, plan);
    default: return reduce_as<std::int64_t>(problem, plan);
  }
}

}  // namespace ember::detail::cuda
