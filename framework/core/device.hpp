#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace ember {

/// Where a tensor's memory lives and its kernels run. The default is the CPU.
class Device {
 public:
  constexpr Device() = default;

  /// The host.
  [[nodiscard]] static constexpr Device cpu() { return {}; }
  /// A GPU. Throws if there is no such device.
  [[nodiscard]] static Device cuda(int index = 0);
  /// Whether there is a GPU that can be used.
  [[nodiscard]] static bool cuda_available();

  /// Which kind of device it is.
  [[nodiscard]] constexpr bool is_cpu() const { return gpu_ < 0; }
  [[nodiscard]] constexpr bool is_cuda() const { return gpu_ >= 0; }
  /// Which GPU; 0 for the CPU.
  [[nodiscard]] constexpr int index() const { return is_cpu() ? 0 : gpu_; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  std::int16_t gpu_ = -1;
};

/// "cpu" or "cuda:0".
[[nodiscard]] std::string to_string(Device device);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace ember
