#include <stdexcept>

#include "adapter.hpp"
#include "bench/harness/harness.hpp"

namespace bench {

void set_up(const Setup& setup) {
  if (setup.cudnn_pooling) throw std::runtime_error("libtorch cannot pool with cuDNN");
  chosen_device = torch::Device(setup.device);
  // As in Ember, convolutions keep float32's precision.
  if (chosen_device.is_cuda()) at::globalContext().setAllowTF32CuDNN(false);
}

void wait_for_device() {
  if (chosen_device.is_cuda()) torch::cuda::synchronize(chosen_device.index());
}

std::int64_t take_peak_bytes() { return 0; }  // it does not count on the CPU

Counts take_counts() { throw std::runtime_error("libtorch does not run in the emulator"); }

}  // namespace bench
