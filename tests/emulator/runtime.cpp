// The CUDA runtime's errors, devices and contexts.

#include <cuda.h>

#include <atomic>
#include <cstdio>
#include <string_view>
#include <utility>

#include "tests/emulator/streams.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUctx_st {
  std::atomic<bool> exists;
};

namespace emulator {
namespace {

constinit std::array<CUctx_st, device_count> contexts = {};
constinit thread_local CUcontext current_context = nullptr;
constinit thread_local cudaError_t last_error = cudaSuccess;

CUresult get_context(CUcontext* context) { return *context = current_context, CUDA_SUCCESS; }
CUresult set_context(CUcontext context) { return current_context = context, CUDA_SUCCESS; }

CUresult get_device(CUdevice* device, int index) {
  *device = index;
  return index >= 0 && index < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult retain_context(CUcontext* context, CUdevice device) {
  *context = &contexts.at(device);
  (*context)->exists = true;
  return CUDA_SUCCESS;
}

}  // namespace

int current_device() {
  return current_context == nullptr ? 0 : static_cast<int>(current_context - contexts.data());
}

int use_current_device() {
  cudaSetDevice(current_device());
  return current_device();
}

bool has_context(int device) { return contexts.at(device).exists; }

cudaError_t set_last_error(cudaError_t status) { return last_error = status; }

cudaError_t refuse(cudaError_t status, const char* why) {
  std::fprintf(stderr, "emulator: %s\n", why);
  return set_last_error(status);
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case cudaErrorStreamCaptureIsolation:
      return "dependency created on uncaptured work in another stream";
    case cudaErrorCapturedEvent:
      return "operation not permitted on an event last recorded in a capturing stream";
    default: return "invalid argument";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count) return refuse(cudaErrorInvalidDevice, "no such device");
  current_context = &contexts[device];
  current_context->exists = true;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02x:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  if (version > CUDA_VERSION) return refuse(cudaErrorInvalidValue, "the driver is not that new");
  const std::string_view name = symbol;
  *function = name == "cuCtxGetCurrent"            ? reinterpret_cast<void*>(get_context)
              : name == "cuCtxSetCurrent"          ? reinterpret_cast<void*>(set_context)
              : name == "cuDeviceGet"              ? reinterpret_cast<void*>(get_device)
              : name == "cuDevicePrimaryCtxRetain" ? reinterpret_cast<void*>(retain_context)
                                                   : nullptr;
  if (result != nullptr) {
    *result =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
