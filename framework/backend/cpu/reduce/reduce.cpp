// The reduction driver. It runs the blocks of a `Blocking`, in place or packed into a buffer.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/reduce/blocking.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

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

class Reducer : Blocking {
 public:
  Reducer(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out)
      : Blocking(plan, input, dims, out), plan_(plan), input_(input), out_(out) {}

  void run() const {
    const std::int64_t tiles = tiles_.plan().count();
    if (input_.numel() <= grain_) return run_tiles(0, tiles);
    if (chunks_ > 1) return run_chunks(tiles);
    parallel_for(tiles, ceil_div(grain_, input_.numel() / tiles),
                 [this](std::int64_t begin, std::int64_t end) { run_tiles(begin, end); });
  }

 private:
  struct alignas(widest_vector) Buffer {
    std::byte bytes[block_capacity * sizeof(double)];
  };

  void run_tiles(std::int64_t begin, std::int64_t end) const {
    Partials partials;
    LoopCursor tile(tiles_.plan(), 0, begin);
    for (std::int64_t i = begin; i < end; ++i, tile.advance()) {
      reduce_blocks(tile, 0, blocks_.plan().count(), partials);
      write_back(tile, partials);
    }
  }

  void run_chunks(std::int64_t tiles) const {
    const Tensor memory =
        Tensor::empty({tiles * chunks_ * std::int64_t{sizeof(Partials)}}, DType::uint8);
    Partials* const partials = memory.data<Partials>();
    parallel_for(tiles * chunks_, 1, [&](std::int64_t task, std::int64_t /*end*/) {
      reduce_chunk(LoopCursor(tiles_.plan(), 0, task / chunks_), task % chunks_, partials[task]);
    });
    LoopCursor tile(tiles_.plan(), 0, 0);
    for (std::int64_t i = 0; i < tiles; ++i, tile.advance()) {
      Partials* const own = partials + i * chunks_;
      for (std::int64_t chunk = 1; chunk < chunks_; ++chunk) kernels_.merge(*own, own[chunk]);
      write_back(tile, *own);
    }
  }

  void reduce_chunk(const LoopCursor& tile, std::int64_t chunk, Partials& into) const {
    const std::int64_t first = first_block_of(chunk);
    reduce_blocks(tile, first, first_block_of(chunk + 1) - first, into);
  }

  void reduce_blocks(const LoopCursor& tile, std::int64_t first, std::int64_t count,
                     Partials& into) const {
    LoopCursor block(blocks_.plan(), 0, first);
    merge_pairwise(count, into, [&](Partials& next) { reduce_block(tile, block, next); });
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
};

}  // namespace

void CpuBackend::reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out) {
  if (out.numel() > 0) Reducer(plan, input, dims, out).run();
}

}  // namespace ember::detail::cpu
