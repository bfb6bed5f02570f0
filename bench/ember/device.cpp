#include "adapter.hpp"
#include "bench/harness/harness.hpp"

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

}  // namespace bench
