#pragma once

// What the calls into cuBLAS, cuDNN, cuSOLVER and cuSPARSE have in common.

#include <library_types.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/runtime/library.hpp"
#include "framework/backend/cuda/runtime/queue.hpp"

namespace ember::detail::cuda {

/// Locks a device's `State`, which holds a library's handle: that belongs to one device and serves
/// one thread at a time. The state is made on first use, and `set_stream` tells it where to work.
/// It is never destroyed, because CUDA may not be called once the program is exiting.
template <class State>
class [[nodiscard]] LockedHandle {
 public:
  explicit LockedHandle(Queue& queue)
      : scope_(queue.device()), slot_(slot_for(queue)), lock_(slot_.mutex) {
    if (!slot_.state) slot_.state.emplace(queue);
    if (slot_.stream != queue.stream()) slot_.state->set_stream(queue.stream());
    slot_.stream = queue.stream();
  }

  State* operator->() const { return &*slot_.state; }

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<State> state;
    cudaStream_t stream = nullptr;
  };

  static Slot& slot_for(const Queue& queue) {
    static std::mutex mutex;
    static auto* const slots = new std::map<const Queue*, Slot>;
    const std::lock_guard lock(mutex);
    return (*slots)[&queue];
  }

  DeviceScope scope_;
  Slot& slot_;
  std::lock_guard<std::mutex> lock_;
};

/// A library's descriptor, with the function that destroys it.
template <class Descriptor, class Status, class Destroyed = Descriptor>
using Owned = std::unique_ptr<std::remove_pointer_t<Descriptor>, Status (*)(Destroyed)>;

/// A factor such as alpha or beta. The libraries take a double for float64 data, and a float for
/// every other.
class ScalingFactor {
 public:
  ScalingFactor(double value, DType dtype)
      : wide_(value), narrow_(static_cast<float>(value)), is_wide_(dtype == DType::float64) {}

  [[nodiscard]] const void* get() const {
    return is_wide_ ? static_cast<const void*>(&wide_) : &narrow_;
  }

 private:
  double wide_;
  float narrow_;
  bool is_wide_;
};

[[nodiscard]] inline cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// Whether a tensor is contiguous and aligned to 16 bytes. Some of the libraries' kernels assume
/// that, and no descriptor checks it.
[[nodiscard]] inline bool is_aligned_contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() && reinterpret_cast<std::uintptr_t>(tensor.address()) % 16 == 0;
}

/// The tensor itself if it is contiguous and aligned, or else a copy.
[[nodiscard]] inline Tensor aligned_contiguous(const Tensor& tensor) {
  return is_aligned_contiguous(tensor) ? tensor : copied(tensor);
}

[[nodiscard]] inline Tensor workspace(std::size_t bytes, Device device) {
  return Tensor::empty({static_cast<std::int64_t>(bytes)}, DType::uint8, device);
}

}  // namespace ember::detail::cuda
