#pragma once

// How a convolution's work is partitioned among threads. The partition depends on the shape alone.

#include <algorithm>
#include <cstdint>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/plans/convolution.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {

/// The cuts of a range into nearly equal pieces, of whole units.
struct Partition {
  Partition(IndexRange range, std::int64_t most, std::int64_t unit = 1)
      : whole(range),
        size(ceil_div(range.size(), ceil_div(range.size(), most / unit * unit) * unit) * unit),
        count(ceil_div(range.size(), size)) {}

  IndexRange operator[](std::int64_t i) const {
    return {whole.begin + i * size, std::min(whole.end, whole.begin + (i + 1) * size)};
  }

  IndexRange whole;
  std::int64_t size;
  std::int64_t count;
};

/// How many tasks, up to `most`, a convolution has work for.
[[nodiscard]] inline std::int64_t tasks_for(const Convolution& plan, std::int64_t most) {
  // A channel or filter also costs memory traffic.
  const double cost = static_cast<double>(plan.batch * plan.groups * plan.outputs()) *
                      static_cast<double>((plan.channels + 1) * (plan.filters + 1) * plan.taps());
  return static_cast<std::int64_t>(
      std::clamp(cost / min_parallel_cost, 1.0, static_cast<double>(most)));
}

/// Calls `body(begin, end)` for runs of the `count` pieces that a convolution is cut into.
template <class Body>
void parallel_pieces(const Convolution& plan, std::int64_t count, const Body& body) {
  parallel_for(count, ceil_div(count, tasks_for(plan, 128)), body);
}

/// Calls `visit(element, column, length)` for the run of outputs that one filter, counted through
/// all groups, has in each image. `windows` are counted through the batch, and columns from theirs.
template <class Visit>
void for_each_output_run(const Convolution& plan, std::int64_t filter, IndexRange windows,
                         const Visit& visit) {
  const std::int64_t outputs = plan.outputs();
  for (std::int64_t at = windows.begin, length = 0; at < windows.end; at += length) {
    length = std::min(outputs - at % outputs, windows.end - at);
    const std::int64_t plane = at / outputs * plan.groups * plan.filters + filter;
    visit(plane * outputs + at % outputs, at - windows.begin, length);
  }
}

/// Applies an epilogue to some windows of some of a group's filters.
template <class S>
void finish_windows(const Convolution& plan, std::int64_t group, IndexRange filters,
                    IndexRange windows, const S* output, const BoundEpilogue& epilogue) {
  if (!epilogue) return;
  for_each_output_run(plan, group * plan.filters + filters.begin, windows,
                      [&](std::int64_t element, std::int64_t /*column*/, std::int64_t length) {
                        epilogue(output + element, length, filters.size(), plan.outputs());
                      });
}

/// A sum of many terms, each an array of `size` elements in `blocks` disjoint blocks.
struct SplitReduction {
  std::int64_t terms;
  std::int64_t blocks;
  std::int64_t size;
};

/// Writes a long sum to `total`, through `body(block, terms, sum)`, which writes one block of the
/// sum of a range of terms to the array `sum`. Where the blocks are too few to occupy the threads,
/// ranges of terms get arrays of their own, which are added up in order.
template <class T, class Body>
void split_reduce(const Convolution& plan, const SplitReduction& sum, T* total, const Body& body) {
  constexpr std::int64_t max_partial_elements = 1 << 22;
  const std::int64_t tasks = tasks_for(plan, 32);
  constexpr std::int64_t min_windows = 512;  // beside which a pass over the array is cheap
  const std::int64_t parts = std::min({ceil_div(tasks, sum.blocks), sum.terms,
                                       ceil_div(plan.batch * plan.outputs(), min_windows),
                                       1 + max_partial_elements / sum.size});
  const Scratch<T> spare((parts - 1) * sum.size);
  parallel_pieces(plan, parts * sum.blocks, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t part = task / sum.blocks;
      const IndexRange terms{sum.terms * part / parts, sum.terms * (part + 1) / parts};
      body(task % sum.blocks, terms, part == 0 ? total : &spare[(part - 1) * sum.size]);
    }
  });
  if (parts == 1) return;
  parallel_for(sum.size, 4096, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = 0; part < parts - 1; ++part) {
      const T* addend = &spare[part * sum.size];
      for (std::int64_t i = begin; i < end; ++i) total[i] += addend[i];
    }
  });
}

}  // namespace ember::detail::cpu
