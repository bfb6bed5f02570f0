#pragma once

#include "framework/core/device.hpp"

namespace ember::detail {

class Backend;
class Fuser;

/// Defined along with core/system/gpu_driver.hpp.
[[nodiscard]] Backend& gpu_backend(Device device);
/// One serves every GPU.
[[nodiscard]] const Fuser* gpu_fuser();

}  // namespace ember::detail
