#pragma once

// The work of many launches in one. Its parts are of one type, which must be a struct, since they
// travel through device memory.

#include <vector>

#include "framework/backend/cuda/runtime/arguments.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"

namespace ember::detail::cuda {

/// A part of a launch, which has the threads or the blocks from `first` on.
template <class Body>
struct BatchPart {
  std::int64_t first;
  Body body;
};

template <class Body>
__device__ const BatchPart<Body>& part_with(const BatchPart<Body>* parts, std::int64_t count,
                                            std::int64_t i) {
  std::int64_t low = 0;
  for (std::int64_t high = count; high - low > 1;) {
    const std::int64_t middle = (low + high) / 2;
    (parts[middle].first <= i ? low : high) = middle;
  }
  return parts[low];
}

/// Many `for_each` loops. Each thread searches for its own, so small loops share blocks.
template <class Body>
class Batch {
 public:
  void add(std::int64_t count, const Body& body) {
    if (count == 0) return;
    loops_.push_back({count_, body});
    count_ += count;
  }

  void run(Queue& queue) const {
    if (loops_.empty()) return;
    if (loops_.size() == 1) return for_each(queue, count_, loops_[0].body);
    const Tensor loops = argument_table(queue, std::as_bytes(std::span(loops_)));
    for_each(queue, count_, Dispatch{loops.data<const Loop>(), std::ssize(loops_)});
  }

  using Loop = BatchPart<Body>;

  struct Dispatch {
    const Loop* loops;
    std::int64_t count;

    __device__ void operator()(std::int64_t i) const {
      const Loop loop = part_with(loops, count, i);
      loop.body(i - loop.first);
    }
  };

 private:
  std::vector<Loop> loops_;
  std::int64_t count_ = 0;
};

/// Without a table, all blocks belong to `only`.
template <class Body>
__global__ void __launch_bounds__(default_block_size)
    block_batch_kernel(const __grid_constant__ BatchPart<Body> only, const BatchPart<Body>* table,
                       std::int64_t parts, std::int64_t blocks) {
  for (std::int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    const BatchPart<Body>& part = table == nullptr ? only : part_with(table, parts, block);
    part.body(block - part.first);
  }
}

/// Many grids, with blocks of `default_block_size` threads. A block searches once, and all its
/// threads call `body(block)`. The body stays in device memory, so it should copy what its loops
/// read.
template <class Body>
class BlockBatch {
 public:
  void add(std::int64_t blocks, const Body& body) {
    if (blocks == 0) return;
    parts_.push_back({blocks_, body});
    blocks_ += blocks;
  }

  void run(Queue& queue) const {
    if (parts_.empty()) return;
    const Tensor table =
        parts_.size() > 1 ? argument_table(queue, std::as_bytes(std::span(parts_))) : Tensor();
    launch(queue, block_batch_kernel<Body>, {block_count(blocks_), default_block_size}, parts_[0],
           table.data_or_null<const BatchPart<Body>>(), std::ssize(parts_), blocks_);
  }

 private:
  std::vector<BatchPart<Body>> parts_;
  std::int64_t blocks_ = 0;
};

/// Cuts a loop into a chunk for each block.
class Chunks {
 public:
  explicit Chunks(std::int64_t items) : items_(items), size_(default_block_size) {
    // Longer chunks spread the cost of the search, but there must be enough to fill a GPU.
    while (size_ < longest && items > size_ * enough) size_ *= 2;
  }

  [[nodiscard]] std::int64_t count() const { return ceil_div(items_, size_); }

  /// Calls `body(item)` for this thread's items of a chunk.
  template <class Body>
  __device__ void for_each_item(std::int64_t chunk, Body body) const {
    const std::int64_t end = std::min(items_, (chunk + 1) * size_);
#pragma unroll 1
    for (std::int64_t i = chunk * size_ + threadIdx.x; i < end; i += default_block_size) body(i);
  }

 private:
  static constexpr std::int64_t longest = std::int64_t{8} * default_block_size;
  static constexpr std::int64_t enough = 128;

  std::int64_t items_;
  std::int64_t size_;
};

}  // namespace ember::detail::cuda
