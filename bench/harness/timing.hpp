#pragma once

#include "bench/harness/harness.hpp"

namespace bench {

/// In seconds.
struct Timing {
  double median = 0;  ///< of a step
  double mean = 0;    ///< of a step, with its share of a compiled function's checks
  double start = 0;   ///< of the first step, or of all until one has replayed
  int starting_steps = 0;
};

/// Starts a fresh workload, warms it up, and times it for `seconds`.
[[nodiscard]] Timing time_steps(const Workload& workload, double seconds);

}  // namespace bench
