#include "adapter.hpp"
#include "bench/harness/harness.hpp"

namespace bench {

void set_up(const Setup& setup) {
  chosen_device = ember::parse_device(setup.device);
  if (setup.cudnn_pooling) ember::set_pooling_engine(ember::PoolingEngine::cudnn);
}

void wait_for_device() { ember::synchronize(chosen_device); }

}  // namespace bench
