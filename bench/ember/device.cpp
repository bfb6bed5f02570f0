#include <stdexcept>
#include <utility>

#include "adapter.hpp"
#include "bench/harness/harness.hpp"

#ifdef EMBER_EMULATED
#include "tests/emulator/emulator.hpp"
#endif

namespace bench {

void set_up(const Setup& setup) {
  chosen_device = ember::parse_device(setup.device);
  if (setup.cudnn_pooling) ember::set_pooling_engine(ember::PoolingEngine::cudnn);
}

void wait_for_device() { ember::synchronize(chosen_device); }

std::int64_t take_peak_bytes() {
  const std::int64_t peak = ember::memory_stats(chosen_device).peak_bytes_in_use;
  ember::reset_peak_memory(chosen_device);
  return peak;
}

Counts take_counts() {
#ifdef EMBER_EMULATED
  const emulator::Counts counts = std::exchange(emulator::counts(), {});
  return {counts.waits, counts.launches, counts.graph_launches,
          counts.uploaded_bytes + counts.downloaded_bytes};
#else
  throw std::runtime_error("only a build with EMBER_CUDA=emulated can count");
#endif
}

}  // namespace bench
