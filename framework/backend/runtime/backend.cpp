#include "framework/backend/backend.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/fuser.hpp"
#include "framework/backend/runtime/gpu_backend.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail {

namespace {

Backend& real_backend(Device device) {
  if (!device.is_cpu()) return gpu_backend(device);
  // Never destroyed, so that kernels can run while the program exits.
  static auto& host = *new cpu::CpuBackend;
  return host;
}

}  // namespace

Backend& backend_for(Device device) {
  Backend& real = real_backend(device);
  return capture_listener == nullptr ? real : capture_listener->backend(real);
}

const Fuser* fuser_for(Device device) {
  static const auto& host = *new cpu::CpuFuser;
  return device.is_cpu() ? &host : gpu_fuser();
}

}  // namespace ember::detail
