#include "framework/backend/cpu/reduce/blocking.hpp"

namespace ember::detail::cpu {
namespace {

/// An axis this long fills a vector.
constexpr std::int64_t long_enough = 16;
/// The longest and shortest pieces that are walked across.
constexpr std::int64_t max_rows = 256;
constexpr std::int64_t min_rows = 16;
/// With fewer tiles than this, their lines are cut into chunks.
constexpr std::int64_t enough_tasks = 16;

std::int64_t grain_of(const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  const bool is_costly = kind == logsumexp || kind == variance || kind == stddev || kind == norm;
  return is_costly || plan.positions.defined() ? 16384 : 65536;
}

Runs reduced_axes(const Reduce& plan, const Tensor& input, DimSet dims) {
  if (input.numel() == 0) return {Shape{0}, {}};
  Shape shape = input.shape();
  for (int dim = 0; dim < input.dim(); ++dim) {
    if (!dims.contains(dim)) shape[dim] = 1;
  }
  if (!plan.positions.defined()) return {shape, {&input.layout()}};
  const Layout row_major = Layout::contiguous(shape);
  return {shape, {&input.layout(), nullptr, &row_major}};
}

}  // namespace

Blocking::Blocking(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out)
    : dtype_(reduce_dtype(plan, input, out)),
      kernels_(reduce_kernels(plan, dtype_)),
      tiles_(out.shape(), {input.numel() > 0 ? &input.layout() : nullptr, &out.layout(),
                           plan.positions.defined() ? &plan.positions.layout() : nullptr}),
      blocks_(reduced_axes(plan, input, dims)),
      grain_(grain_of(plan)) {
  choose_axes(input.dtype());
  cut_axes();
  if (input.numel() <= grain_) return;
  const std::int64_t tiles = tiles_.plan().count();
  const std::int64_t most = std::min(input.numel() / tiles / grain_, blocks_.plan().count());
  chunks_ = std::clamp<std::int64_t>(most, 1, ceil_div(enough_tasks, tiles));
}

void Blocking::choose_axes(DType input) {
  blocks_.choose(long_enough);
  const LoopPlan::Axis& reduced = blocks_.axis();
  // Short adjacent rows are better walked in place, if there are many of them.
  const bool by_columns =
      tiles_.plan().axes[0].strides[source] == 1 && reduced.extent >= long_enough;
  tiles_.choose(by_columns ? 1 : long_enough);
  const LoopPlan::Axis& kept = tiles_.axis();

  if (kept.strides[source] == 1 && reduced.strides[source] != 1) {
    along_ = false;
  } else if (std::min(kept.extent, reduced.extent) < long_enough) {
    along_ = reduced.extent >= kept.extent;
  } else {
    along_ = reduced.strides[source] == 1 || reduced.strides[source] < kept.strides[source];
  }
  in_place_ = input == dtype_ && (along_ ? reduced : kept).strides[source] == 1;
}

void Blocking::cut_axes() {
  const std::int64_t max_lines = Partials::capacity / size_of(dtype_);
  if (along_) {
    const std::int64_t length = std::max<std::int64_t>(blocks_.cut(block_capacity), 1);
    const std::int64_t capacity = in_place_ ? 4 * block_capacity : block_capacity;
    tiles_.cut(std::min(max_lines, capacity / length));
  } else {
    const std::int64_t rows = std::clamp<std::int64_t>(blocks_.axis().extent, 1, min_rows);
    const std::int64_t lines =
        tiles_.cut(in_place_ ? max_lines : std::min(max_lines, block_capacity / rows));
    blocks_.cut(std::clamp(block_capacity / lines, min_rows, max_rows));
  }
}

}  // namespace ember::detail::cpu
