#include "framework/core/device.hpp"

#include <ostream>

#include "framework/core/fail.hpp"

namespace ember {

bool Device::cuda_available() { return false; }

Device Device::cuda(int index) {
  fail("Device::cuda: cuda:{} was asked for, but this build of Ember has no CUDA back end", index);
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace ember
