// Takes the place of cuda/ in a build without it, where no Device can name a GPU.

#include "framework/backend/graph.hpp"
#include "framework/backend/runtime/gpu_backend.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/system/gpu_driver.hpp"

namespace ember::detail {

const GpuInventory& gpu_inventory() {
  static const auto& none =
      *new GpuInventory{.why_none = "this build of Ember has no CUDA back end"};
  return none;
}

Backend& gpu_backend(Device device) { fail("there is no back end for {}", device); }
const Fuser* gpu_fuser() { return nullptr; }
Allocator& gpu_allocator(Device device) { fail("there is no allocator for {}", device); }
std::unique_ptr<KernelGraph> capture_graph(Device gpu, std::span<const FedArgument> /*fed*/,
                                           FunctionRef<void()> /*work*/) {
  fail("there are no graphs on {}", gpu);
}
void wait_for_gpu(Device /*device*/) {}
void wait_for_used_gpus() noexcept {}

}  // namespace ember::detail
