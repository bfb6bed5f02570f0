// Since CUDA 12 `cudaSetDevice` makes a context, so going back to GPU 0 with it would take memory
// there from a program that uses another. The driver can also go back to no context at all.

#include <cuda.h>

#include <map>
#include <mutex>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

/// A program that linked the driver could not start without one.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION / 1000 * 1000,
                                         cudaEnableDefault, nullptr),
        "cudaGetDriverEntryPointByVersion");
  if (function == nullptr) fail("CUDA: the driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}

struct Driver {
  decltype(cuCtxGetCurrent)* get_context =
      driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_context =
      driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuDeviceGet)* get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDevicePrimaryCtxRetain)* retain_context =
      driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
};

const Driver& driver() {
  static const Driver found;
  return found;
}

void check_driver(CUresult status, const char* call) {
  if (status == CUDA_ERROR_OUT_OF_MEMORY) fail("CUDA: {} failed: out of memory", call);
  if (status != CUDA_SUCCESS) fail("CUDA: {} failed with error {}", call, static_cast<int>(status));
}

/// The one that the runtime uses.
CUcontext primary_context(Device device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CUcontext>;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[device.index()];
  if (context == nullptr) {
    CUdevice handle = 0;
    check_driver(driver().get_device(&handle, device.index()), "cuDeviceGet");
    check_driver(driver().retain_context(&context, handle), "cuDevicePrimaryCtxRetain");
  }
  return context;
}

}  // namespace

DeviceScope::DeviceScope(Device device) {
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == device.index()) return;
  check_driver(driver().get_context(&outer_), "cuCtxGetCurrent");
  check_driver(driver().set_context(primary_context(device)), "cuCtxSetCurrent");
  has_switched_ = true;
}

DeviceScope::~DeviceScope() {
  if (has_switched_) driver().set_context(outer_);
}

}  // namespace ember::detail::cuda
