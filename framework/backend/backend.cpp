#include "framework/backend/backend.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

Backend& backend_for(Device device) {
  if (!device.is_cpu()) fail("there is no back end for {}", device);
  // Never destroyed, so that kernels can run while the program exits.
  static auto& host = *new cpu::CpuBackend;
  return host;
}

}  // namespace ember::detail
