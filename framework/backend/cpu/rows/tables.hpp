#pragma once

// What the kernels on several tables, and on gradients that are not built, share.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/backend/plans/rows.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {

/// Is given the contiguous results of the segments from `first` up to `last`, on any thread.
using TileSink = FunctionRef<void(std::int64_t first, std::int64_t last, const void* rows)>;

/// `gather_reduce` of sums or means, whose results go to `sink` while they are in L1.
void reduce_into(TileSink sink, const GatherReduce& plan, const Tensor& table);

/// A gradient that is not built: its distinct ids, and the reduction that gives the row of each.
struct SumsById {
  Tensor ids;
  GatherTask task;
};

[[nodiscard]] SumsById sums_by_id(const DeferredGradient& gradient);

/// Calls `body` with each table. One that is a small part of the work runs on a single thread
/// beside others, which spares the threads a barrier for each. `elements_of` measures that work.
template <class Table, class Measure, class Body>
void for_each_table(std::span<const Table> tables, Measure elements_of, Body body) {
  constexpr std::int64_t elements_per_task = 65536;
  std::int64_t total = 0;
  for (const Table& table : tables) total += elements_of(table);
  std::vector<const Table*> small;
  for (const Table& table : tables) {
    if (elements_of(table) > elements_per_task &&
        elements_of(table) * 4 * get_num_threads() > total) {
      body(table);
    } else {
      small.push_back(&table);
    }
  }
  const std::int64_t grain = ceil_div(std::ssize(tables) * elements_per_task, total + 1);
  parallel_for(std::ssize(small), std::max<std::int64_t>(grain, 1),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) body(*small[i]);
               });
}

}  // namespace ember::detail::cpu
