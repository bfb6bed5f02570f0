#pragma once

// What this layer needs of the GPUs. backend/cuda/runtime/devices.cpp defines it, and in a build
// without CUDA, backend/runtime/no_cuda.cpp. So the choice changes no other object file.

#include <string>

#include "framework/core/device.hpp"

namespace ember::detail {

class Allocator;

struct GpuInventory {
  int count = 0;
  std::string why_none = {};
};

/// The first call loads the driver.
[[nodiscard]] const GpuInventory& gpu_inventory();
[[nodiscard]] Allocator& gpu_allocator(Device device);
void wait_for_gpu(Device device);
/// Waits for the GPUs that are in use, and loads nothing if there are none. An error is left for
/// the next call to report.
void wait_for_used_gpus() noexcept;

}  // namespace ember::detail
