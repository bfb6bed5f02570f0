#include <nccl.h>
#include <unistd.h>

#include <array>
#include <exception>
#include <optional>

#include "framework/backend/cuda/runtime/library.hpp"
#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/fail.hpp"
#include "framework/distributed/transport/nccl.hpp"

#define EMBER_NCCL(function, ...) check(EMBER_IMPORTED(nccl, function)(__VA_ARGS__), #function)

namespace ember::detail {
namespace {

using cuda::check;

void check(ncclResult_t result, const char* call) {
  if (result != ncclSuccess) {
    fail("NCCL: {} failed: {}; NCCL_DEBUG=WARN tells more", call,
         EMBER_IMPORTED(nccl, ncclGetErrorString)(result));
  }
}

}  // namespace

struct NcclCommunicator::State {
  cuda::Queue& queue;
  cudaStream_t stream = nullptr;
  cudaEvent_t kernels_ended = nullptr;
  ncclComm_t communicator = nullptr;
  std::optional<Transfer> under_way = {};  ///< keeps the memory from being reused
};

std::string NcclCommunicator::identity(Device device) {
  try {
    static_cast<void>(EMBER_IMPORTED(nccl, ncclCommInitRank));
  } catch (const Error&) {
    return {};
  }
  std::array<char, 256> host = {};
  std::array<char, 32> bus = {};
  gethostname(host.data(), host.size() - 1);
  check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), device.index()), "cudaDeviceGetPCIBusId");
  return fmt::format("{} {}", host.data(), bus.data());
}

std::string NcclCommunicator::unique_id() {
  ncclUniqueId id;
  EMBER_NCCL(ncclGetUniqueId, &id);
  return {id.internal, sizeof id.internal};
}

NcclCommunicator::NcclCommunicator(const std::string& unique_id, int rank, int size, Device device)
    : state_(new State{cuda::queue_for(device)}) {
  const cuda::DeviceScope scope(device);
  ncclUniqueId id = {};
  unique_id.copy(id.internal, sizeof id.internal);
  EMBER_NCCL(ncclCommInitRank, &state_->communicator, size, id, rank);
  check(cudaStreamCreate(&state_->stream), "cudaStreamCreate");
  check(cudaEventCreateWithFlags(&state_->kernels_ended, cudaEventDisableTiming),
        "cudaEventCreate");
}

NcclCommunicator::~NcclCommunicator() {
  // An orderly end may wait for the other ranks, which after a failure may never come.
  if (state_->under_way || std::uncaught_exceptions() > 0) {
    EMBER_IMPORTED(nccl, ncclCommAbort)(state_->communicator);
  } else {
    EMBER_IMPORTED(nccl, ncclCommDestroy)(state_->communicator);
  }
  cudaEventDestroy(state_->kernels_ended);
  cudaStreamDestroy(state_->stream);
}

void NcclCommunicator::start(const Transfer& transfer) {
  auto& [queue, stream, kernels_ended, communicator, under_way] = *state_;
  const cuda::DeviceScope scope(queue.device());
  under_way = transfer;
  check(cudaEventRecord(kernels_ended, queue.stream()), "cudaEventRecord");
  check(cudaStreamWaitEvent(stream, kernels_ended, 0), "cudaStreamWaitEvent");
  check(EMBER_IMPORTED(nccl, ncclGroupStart)(), "ncclGroupStart");
  for (const Message& message : transfer.sends) {
    EMBER_NCCL(ncclSend, message.tensor.bytes(), message.bytes(), ncclUint8, message.peer,
               communicator, stream);
  }
  for (const Message& message : transfer.receives) {
    EMBER_NCCL(ncclRecv, message.tensor.bytes(), message.bytes(), ncclUint8, message.peer,
               communicator, stream);
  }
  check(EMBER_IMPORTED(nccl, ncclGroupEnd)(), "ncclGroupEnd");
}

bool NcclCommunicator::has_finished() {
  const cuda::DeviceScope scope(state_->queue.device());
  ncclResult_t so_far = ncclSuccess;
  EMBER_NCCL(ncclCommGetAsyncError, state_->communicator, &so_far);
  check(so_far, "a transfer");
  const cudaError_t status = cudaStreamQuery(state_->stream);
  if (status == cudaErrorNotReady) return false;
  check(status, "cudaStreamQuery");
  state_->under_way.reset();
  return true;
}

}  // namespace ember::detail
