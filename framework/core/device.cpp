#include "framework/core/device.hpp"

#include <charconv>
#include <ostream>

#include "framework/core/fail.hpp"
#include "framework/core/gpu.hpp"
#include "framework/core/system/gpu_driver.hpp"

namespace ember {

int cuda_device_count() { return detail::gpu_inventory().count; }

bool Device::cuda_available() { return cuda_device_count() > 0; }

Device Device::cuda(int index) {
  const auto& [count, why_none] = detail::gpu_inventory();
  if (count == 0) fail("Device::cuda: cuda:{} was asked for, but {}", index, why_none);
  if (index < 0 || index >= count)
    fail("Device::cuda: expected an index from 0 to {}, but got {}", count - 1, index);
  Device device;
  device.gpu_ = static_cast<std::int16_t>(index);
  return device;
}

Device parse_device(std::string_view name) {
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int index = 0;
    const char* const last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + prefix.size(), last, index);
    if (error == std::errc() && end == last) return Device::cuda(index);
  }
  fail("parse_device: expected cpu, cuda or cuda:INDEX, but got \"{}\"", name);
}

void synchronize(Device device) {
  if (device.is_cuda()) detail::wait_for_gpu(device);
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace ember
