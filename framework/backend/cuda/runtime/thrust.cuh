#pragma once

// Thrust's algorithms in a queue's order. Its headers are slow to compile, so few files include it.

#include <cuda_runtime.h>
#include <thrust/execution_policy.h>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::detail::cuda {

/// Serves Thrust's temporary memory from the device's cache.
struct ThrustMemory {
  using value_type = char;  // NOLINT(readability-identifier-naming)

  [[nodiscard]] char* allocate(std::ptrdiff_t bytes) const {
    return static_cast<char*>(allocator->allocate(static_cast<std::size_t>(bytes)));
  }
  void deallocate(char* block, std::size_t bytes) const { allocator->release(block, bytes); }

  Allocator* allocator;
};

/// Returns `algorithms(policy)`, which passes `policy` and plain device pointers to Thrust.
template <class Algorithms>
auto with_thrust(Queue& queue, const Algorithms& algorithms) {
  const DeviceScope scope(queue.device());
#ifdef EMBER_EMULATED
  const emulator::OnDevice on_device(queue.stream());
  return algorithms(thrust::device);
#else
  ThrustMemory memory{&allocator_for(queue.device())};
  return algorithms(thrust::cuda::par_nosync(memory).on(queue.stream()));
#endif
}

}  // namespace ember::detail::cuda
