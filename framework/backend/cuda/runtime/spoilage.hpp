#pragma once

// Failures that CUDA does not see, such as an aborted exchange whose result kernels go on to use.

#include <string>

#include "framework/core/device.hpp"

namespace ember::detail::cuda {

/// Any thread may call it, before it lets those kernels run.
void mark_spoiled(Device device, const std::string& reason);

/// Throws once for a device that was marked. The host calls it after a wait, before it reads.
void check_unspoiled(Device device);

}  // namespace ember::detail::cuda
