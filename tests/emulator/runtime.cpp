// The calls of the CUDA runtime that the back end makes, with their documented refusals.

#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/emulator/emulator.hpp"
#include "tests/emulator/memory.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUstream_st {
  int device;
};
struct CUevent_st {
  int device;
};
struct CUmemPoolHandle_st {
  int device;
};

namespace emulator {
namespace {

constinit thread_local int current_device = 0;
constinit thread_local cudaError_t last_error = cudaSuccess;

bool is_on(int device, const void* first, std::size_t bytes) {
  return device < 0 ? owner_of(first) < 0 : is_allocated(device, first, bytes);
}

/// The host is device -1.
cudaError_t copy(void* to, int to_device, const void* from, int from_device, std::size_t bytes) {
  if (!is_on(to_device, to, bytes) || !is_on(from_device, from, bytes))
    return refuse(cudaErrorInvalidValue, "a copy reaches outside the memory that it names");
  const OnDevice source(from_device < 0 ? to_device : from_device);
  const OnDevice target(to_device < 0 ? from_device : to_device);
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

}  // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  ++counts().launches;
  const OnDevice on_device(stream);
  work();
}

int device_of(cudaStream_t stream) { return stream == nullptr ? current_device : stream->device; }

cudaError_t refuse(cudaError_t status, const char* why) {
  std::fprintf(stderr, "emulator: %s\n", why);
  return last_error = status;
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
    default: return "invalid argument";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count) return refuse(cudaErrorInvalidDevice, "no such device");
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02x:00.0", device);
  return cudaSuccess;
}

// Streams and events. Work is done as it is queued, so there is never any to wait for.

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = new CUstream_st{current_device};
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{current_device};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device == device_of(stream)) return cudaSuccess;
  return refuse(cudaErrorInvalidResourceHandle, "an event was recorded on another device");
}

cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t /*event*/,
                                unsigned /*flags*/) {
  return cudaSuccess;
}

// Memory

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  *block = new std::byte[bytes];
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice)
    return refuse(cudaErrorInvalidValue, "a pool must be pinned on a device");
  *pool = new CUmemPoolHandle_st{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** block, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t /*stream*/) {
  *block = allocate(pool->device, bytes);
  return *block != nullptr ? cudaSuccess : last_error = cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeAsync(void* block, cudaStream_t /*stream*/) {
  return release(block) ? cudaSuccess : refuse(cudaErrorInvalidValue, "freeing what is no block");
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  if (!is_allocated(device_of(stream), to, bytes))
    return refuse(cudaErrorInvalidValue, "a memset reaches outside its block");
  const OnDevice on_device(stream);
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const int device = device_of(stream);
  if (kind == cudaMemcpyDeviceToHost) ++emulator::counts().downloads;
  return copy(to, kind == cudaMemcpyDeviceToHost ? -1 : device, from,
              kind == cudaMemcpyHostToDevice ? -1 : device, bytes);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                std::size_t bytes, cudaStream_t /*stream*/) {
  return copy(to, to_device, from, from_device, bytes);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
