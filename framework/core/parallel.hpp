#pragma once

#include <cstdint>

#include "framework/core/function_ref.hpp"

namespace ember {

/// How many threads share a kernel: `EMBER_THREADS` if set, else the cores that the CPU affinity
/// and the container's quota allow. Results do not depend on it.
[[nodiscard]] int get_num_threads();
/// Changes that number, for the whole process.
void set_num_threads(int count);

/// Calls `body(begin, end)` once for each chunk of `grain` indices in [0, count), on several
/// threads. The chunks do not depend on the number of threads. An exception from `body` reaches the
/// caller, and a nested loop runs serially.
void parallel_for(std::int64_t count, std::int64_t grain,
                  FunctionRef<void(std::int64_t, std::int64_t)> body);

/// The same in up to 64 chunks.
void parallel_for(std::int64_t count, FunctionRef<void(std::int64_t, std::int64_t)> body);

}  // namespace ember
