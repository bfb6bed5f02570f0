// The reduction driver. A tile is a run of results along one kept axis, and a block is the tile's
// elements over a run of one reduced axis. Blocks are read in place where one of the two axes is
// contiguous, and packed into a buffer otherwise. Their partial results merge pairwise, so the
// rounding error grows only with the logarithm of the length.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/reduce/reduce_kernels.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {
namespace {

using Axis = LoopPlan::Axis;

/// The operands of the plans. Over reduced axes, `place` counts the elements of a line.
enum Operand : std::uint8_t { source, result, place };

/// An axis this long fills a vector.
constexpr std::int64_t long_enough = 16;
/// The elements of a block that must stay in L1.
constexpr std::int64_t block_capacity = 4096;
/// The longest and shortest pieces that are walked across.
constexpr std::int64_t max_rows = 256;
constexpr std::int64_t min_rows = 16;
/// With fewer tiles than this, their lines are cut into chunks for the threads to share.
constexpr std::int64_t enough_tasks = 16;

/// The fewest elements per task.
std::int64_t grain_of(const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  const bool is_costly = kind == logsumexp || kind == variance || kind == stddev || kind == norm;
  return is_costly || plan.positions.defined() ? 16384 : 65536;
}

/// Copies elements between strided runs of two dtypes.
class StridedCopy {
 public:
  StridedCopy(DType from, DType to) : from_(from), to_(to) {}

  void operator()(const std::byte* from, std::int64_t from_stride, std::byte* to,
                  std::int64_t to_stride, std::int64_t count) const {
    if (from_stride == 1 && to_stride == 1) return convert_kernel(from_, to_)(from, to, count);
    dispatch(from_, [&]<class From>() {
      dispatch(to_, [&]<class To>() {
        loop(reinterpret_cast<const From*>(from), from_stride, reinterpret_cast<To*>(to), to_stride,
             count);
      });
    });
  }

 private:
  template <class From, class To>
  static void loop(const From* from, std::int64_t from_stride, To* to, std::int64_t to_stride,
                   std::int64_t count) {
    if constexpr (std::same_as<From, To>) {
      if (to_stride == 1 && from_stride == 2) return pick<2>(from, to, count);
      if (to_stride == 1 && from_stride == 3) return pick<3>(from, to, count);
      if (to_stride == 1 && from_stride == 4) return pick<4>(from, to, count);
    }
    for (; count > 0; --count, from += from_stride, to += to_stride) *to = convert<To>(*from);
  }

  /// With a short stride that it knows, the compiler shuffles whole vectors.
  template <int stride, class T>
  static void pick(const T* __restrict from, T* __restrict to, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }

  DType from_;
  DType to_;
};

/// A loop in which one axis moves by whole runs.
class Runs {
 public:
  Runs(const Shape& shape, const std::array<const Layout*, 3>& operands) : plan_(shape, operands) {}

  [[nodiscard]] const LoopPlan& plan() const { return plan_; }
  /// The chosen axis, before it was cut.
  [[nodiscard]] const Axis& axis() const { return axis_; }

  /// Chooses the innermost axis of at least this extent, or else the longest.
  void choose(std::int64_t extent) {
    chosen_ = 0;
    for (int next = 1; next < plan_.rank && plan_.axes[chosen_].extent < extent; ++next) {
      if (plan_.axes[next].extent > plan_.axes[chosen_].extent) chosen_ = next;
    }
    axis_ = plan_.axes[chosen_];
  }

  /// Cuts the chosen axis into runs of at most `longest`, and returns their length.
  std::int64_t cut(std::int64_t longest) {
    run_ = std::min(longest, axis_.extent);
    Axis& outer = plan_.axes[chosen_];
    outer.extent = run_ == axis_.extent ? 1 : ceil_div(axis_.extent, run_);
    for (std::int64_t& stride : outer.strides) stride *= run_;
    return run_;
  }

  [[nodiscard]] std::int64_t run_at(const LoopCursor& cursor) const {
    return std::min(run_, axis_.extent - cursor.index(chosen_) * run_);
  }

 private:
  LoopPlan plan_;
  Axis axis_;
  int chosen_ = 0;
  std::int64_t run_ = 0;
};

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

class Reducer {
 public:
  Reducer(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out)
      : plan_(plan),
        input_(input),
        out_(out),
        dtype_(reduce_dtype(plan, input, out)),
        kernels_(reduce_kernels(plan, dtype_)),
        tiles_(out.shape(), {input.numel() > 0 ? &input.layout() : nullptr, &out.layout(),
                             plan.positions.defined() ? &plan.positions.layout() : nullptr}),
        blocks_(reduced_axes(plan, input, dims)) {
    choose_axes();
    cut_axes();
  }

  void run() const {
    const std::int64_t tiles = tiles_.plan().count();
    const std::int64_t grain = grain_of(plan_);
    if (input_.numel() <= grain) return run_tiles(0, tiles);
    const std::int64_t tile_size = input_.numel() / tiles;
    const std::int64_t chunks =
        std::min({ceil_div(enough_tasks, tiles), tile_size / grain, blocks_.plan().count()});
    if (chunks > 1) return run_chunks(tiles, chunks);
    parallel_for(tiles, ceil_div(grain, tile_size),
                 [this](std::int64_t begin, std::int64_t end) { run_tiles(begin, end); });
  }

 private:
  struct alignas(widest_vector) Buffer {
    std::byte bytes[block_capacity * sizeof(double)];
  };

  void choose_axes() {
    blocks_.choose(long_enough);
    const Axis& reduced = blocks_.axis();
    // Short adjacent rows are better walked in place, if there are many of them.
    const bool by_columns =
        tiles_.plan().axes[0].strides[source] == 1 && reduced.extent >= long_enough;
    tiles_.choose(by_columns ? 1 : long_enough);
    const Axis& kept = tiles_.axis();

    if (kept.strides[source] == 1 && reduced.strides[source] != 1) {
      along_ = false;
    } else if (std::min(kept.extent, reduced.extent) < long_enough) {
      along_ = reduced.extent >= kept.extent;
    } else {
      along_ = reduced.strides[source] == 1 || reduced.strides[source] < kept.strides[source];
    }
    in_place_ = input_.dtype() == dtype_ && (along_ ? reduced : kept).strides[source] == 1;
  }

  void cut_axes() {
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

  void run_tiles(std::int64_t begin, std::int64_t end) const {
    Partials partials;
    LoopCursor tile(tiles_.plan(), 0, begin);
    for (std::int64_t i = begin; i < end; ++i, tile.advance()) {
      LoopCursor block(blocks_.plan(), 0, 0);
      reduce_blocks(tile, block, blocks_.plan().count(), partials);
      write_back(tile, partials);
    }
  }

  void run_chunks(std::int64_t tiles, std::int64_t chunks) const {
    const Tensor memory =
        Tensor::empty({tiles * chunks * std::int64_t{sizeof(Partials)}}, DType::uint8);
    Partials* const partials = memory.data<Partials>();
    const std::int64_t blocks = blocks_.plan().count();
    parallel_for(tiles * chunks, 1, [&](std::int64_t task, std::int64_t /*end*/) {
      const std::int64_t chunk = task % chunks;
      const std::int64_t first = blocks * chunk / chunks;
      LoopCursor block(blocks_.plan(), 0, first);
      reduce_blocks(LoopCursor(tiles_.plan(), 0, task / chunks), block,
                    blocks * (chunk + 1) / chunks - first, partials[task]);
    });
    LoopCursor tile(tiles_.plan(), 0, 0);
    for (std::int64_t i = 0; i < tiles; ++i, tile.advance()) {
      Partials* const own = partials + i * chunks;
      for (std::int64_t chunk = 1; chunk < chunks; ++chunk) kernels_.merge(*own, own[chunk]);
      write_back(tile, *own);
    }
  }

  /// Reduces the next `count` blocks of a tile, and moves `block` past them.
  void reduce_blocks(const LoopCursor& tile, LoopCursor& block, std::int64_t count,
                     Partials& into) const {
    reduce_block(tile, block, into);
    for (std::int64_t done = 1; done < count; done *= 2) {
      Partials next;
      reduce_blocks(tile, block, std::min(done, count - done), next);
      kernels_.merge(into, next);
    }
  }

  void reduce_block(const LoopCursor& tile, LoopCursor& at, Partials& into) const {
    const Block block{.data = input_.bytes() +
                              (tile.offset(source) + at.offset(source)) * size_of(input_.dtype()),
                      .lines = tiles_.run_at(tile),
                      .length = blocks_.run_at(at),
                      .stride = (along_ ? tiles_ : blocks_).axis().strides[source],
                      .first_position = at.offset(place),
                      .position_step = blocks_.axis().strides[place]};
    into.lines = block.lines;
    into.length = block.length;
    if (in_place_) {
      apply(block, into);
    } else {
      pack_and_apply(block, into);
    }
    at.advance();
  }

  void apply(const Block& block, Partials& into) const {
    (along_ ? kernels_.along : kernels_.across)(block, plan_.parameter, into);
  }

  /// Not inlined, so that the buffer is on the stack only once.
  [[gnu::noinline]] void pack_and_apply(Block block, Partials& into) const {
    const std::int64_t rows = along_ ? block.lines : block.length;
    const std::int64_t width = along_ ? block.length : block.lines;
    const std::int64_t step = (along_ ? blocks_ : tiles_).axis().strides[source];
    const auto* const from = static_cast<const std::byte*>(block.data);
    const StridedCopy move(input_.dtype(), dtype_);
    Buffer buffer;
    if (block.stride == width * step) {
      move(from, step, buffer.bytes, 1, rows * width);
    } else {
      for (std::int64_t row = 0; row < rows; ++row) {
        move(from + row * block.stride * size_of(input_.dtype()), step,
             buffer.bytes + row * width * size_of(dtype_), 1, width);
      }
    }
    block.data = buffer.bytes;
    block.stride = width;
    apply(block, into);
  }

  void write_back(const LoopCursor& tile, Partials& partials) const {
    const auto address = [&](const Tensor& to, Operand operand) {
      return to.bytes() + tile.offset(operand) * size_of(to.dtype());
    };
    const auto send = [&](const std::byte* from, const Tensor& to, Operand operand) {
      StridedCopy(dtype_, to.dtype())(from, 1, address(to, operand), tiles_.axis().strides[operand],
                                      partials.lines);
    };
    const bool is_direct =
        out_.dtype() == dtype_ && (partials.lines == 1 || tiles_.axis().strides[result] == 1);
    kernels_.finish(partials, plan_.parameter, is_direct ? address(out_, result) : partials.first);
    if (!is_direct) send(partials.first, out_, result);
    if (plan_.positions.defined()) send(partials.second, plan_.positions, place);
  }

  const Reduce& plan_;
  const Tensor& input_;
  const Tensor& out_;
  DType dtype_;  ///< of the arithmetic
  const ReduceKernels& kernels_;
  Runs tiles_;
  Runs blocks_;
  bool along_ = false;
  bool in_place_ = false;
};

}  // namespace

void CpuBackend::reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out) {
  if (out.numel() > 0) Reducer(plan, input, dims, out).run();
}

}  // namespace ember::detail::cpu
