#pragma once

// Many `for_each` loops in one launch.

#include <vector>

#include "framework/backend/cuda/runtime/arguments.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"

namespace ember::detail::cuda {

/// Loops whose bodies are of one type, which must be a struct: they travel through device memory.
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

  struct Loop {
    std::int64_t first;
    Body body;
  };

  struct Dispatch {
    const Loop* loops;
    std::int64_t count;

    __device__ void operator()(std::int64_t i) const {
      std::int64_t low = 0;
      for (std::int64_t high = count; high - low > 1;) {
        const std::int64_t middle = (low + high) / 2;
        (loops[middle].first <= i ? low : high) = middle;
      }
      const Loop loop = loops[low];
      loop.body(i - loop.first);
    }
  };

 private:
  std::vector<Loop> loops_;
  std::int64_t count_ = 0;
};

}  // namespace ember::detail::cuda
