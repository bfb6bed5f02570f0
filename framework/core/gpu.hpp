#pragma once

#include <string_view>

#include "framework/core/device.hpp"

namespace ember {

/// The number of GPUs that can be used: 0 without a driver, or in a build without CUDA.
[[nodiscard]] int cuda_device_count();

/// The device named "cpu", "cuda" or "cuda:1". Throws if there is no such device.
[[nodiscard]] Device parse_device(std::string_view name);

/// Waits until a device has finished all its work. Only timing needs this: reading a value waits.
void synchronize(Device device);

}  // namespace ember
