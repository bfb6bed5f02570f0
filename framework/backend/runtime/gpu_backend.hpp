#pragma once

#include "framework/core/device.hpp"

namespace ember::detail {

class Backend;

/// Defined along with core/system/gpu_driver.hpp.
[[nodiscard]] Backend& gpu_backend(Device device);

}  // namespace ember::detail
