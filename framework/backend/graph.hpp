#pragma once

// Kernels that a GPU captures once, and then launches as one.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "framework/core/device.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// It reads and writes the very addresses that it was captured with, and owns its kernels'
/// temporary memory.
class KernelGraph {
 public:
  virtual ~KernelGraph() = default;

  /// Queues the kernels, with what the fed arguments hold now.
  virtual void launch() = 0;
  /// Of that temporary memory.
  [[nodiscard]] virtual std::int64_t bytes() const = 0;
};

/// The bytes of an `UpdateRule` or a `RandomState` that a kernel is called with.
using FedArgument = std::span<const std::byte>;

/// Captures the kernels that `work` calls on this thread, and runs none of them. Throws if one
/// waits, transfers data, or would keep the present value of an argument that is `fed`.
[[nodiscard]] std::unique_ptr<KernelGraph> capture_graph(Device gpu,
                                                         std::span<const FedArgument> fed,
                                                         FunctionRef<void()> work);

}  // namespace ember::detail
