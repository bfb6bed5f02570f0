#include "bench/harness/timing.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

namespace bench {
namespace {

/// In the long run, `compile` checks its program by running one call in so many for real.
constexpr double check_period = 256;
/// By this call it has replayed and checked, unless it has given up.
constexpr int latest_first_check = 16;

double seconds_for(const Workload& workload, std::int64_t steps) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < steps; ++i) workload.step();
  wait_for_device();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Compilation state_of(const Workload& workload) {
  return workload.compilation ? workload.compilation() : Compilation();
}

struct Samples {
  std::vector<double> per_step;
  double seconds = 0;
  double steps = 0;
};

/// A sample takes a millisecond or more, so that reading the clock does not count.
Samples sample(const Workload& workload, double seconds, std::size_t least_samples) {
  Samples samples;
  std::int64_t steps = 1;
  while (samples.seconds < seconds || samples.per_step.size() < least_samples) {
    const double taken = seconds_for(workload, steps);
    samples.seconds += taken;
    samples.steps += static_cast<double>(steps);
    if (taken < 1e-3) {
      steps *= 2;
    } else {
      samples.per_step.push_back(taken / static_cast<double>(steps));
    }
  }
  return samples;
}

/// Runs a compiled workload as far as its first check, and returns the seconds of that.
double run_to_first_check(const Workload& workload, Timing& timing) {
  for (int step = 1; step < latest_first_check; ++step) {
    const std::int64_t replays = state_of(workload).replays;
    const double taken = seconds_for(workload, 1);
    if (replays > 0 && state_of(workload).replays == replays) return taken;
    if (replays > 0) continue;
    timing.start += taken;
    ++timing.starting_steps;
  }
  return 0;
}

}  // namespace

Timing time_steps(const Workload& workload, double seconds) {
  Timing timing{.start = seconds_for(workload, 1), .starting_steps = 1};
  const double check = workload.compilation ? run_to_first_check(workload, timing) : 0;
  sample(workload, seconds / 2, 2);  // warms up threads, caches and allocators
  const Compilation before = state_of(workload);
  Samples samples = sample(workload, seconds, 5);
  std::ranges::sort(samples.per_step);
  timing.median = samples.per_step[samples.per_step.size() / 2];
  timing.mean = samples.seconds / samples.steps;

  // A short turn meets too many checks or none, so they are given their weight in the long run.
  // Over many periods, this is the plain mean.
  const Compilation after = state_of(workload);
  const auto replays = static_cast<double>(after.replays - before.replays);
  if (check > 0 && replays > 0 && after.eager_calls == before.eager_calls) {
    const double replay = (samples.seconds - (samples.steps - replays) * check) / replays;
    timing.mean = replay + (check - replay) / check_period;
  }
  return timing;
}

}  // namespace bench
