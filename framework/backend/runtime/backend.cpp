#include "framework/backend/backend.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/runtime/gpu_backend.hpp"

namespace ember::detail {

Backend& backend_for(Device device) {
  if (!device.is_cpu()) return gpu_backend(device);
  // Never destroyed, so that kernels can run while the program exits.
  static auto& host = *new cpu::CpuBackend;
  return host;
}

}  // namespace ember::detail
