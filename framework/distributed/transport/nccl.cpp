#include <nccl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "framework/backend/cuda/runtime/library.hpp"
#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/cuda/runtime/spoilage.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/distributed/transport/nccl.hpp"

#define EMBER_NCCL(function, ...) check(EMBER_IMPORTED(nccl, function)(__VA_ARGS__), #function)

namespace ember::detail {
namespace {

using cuda::check;
using Clock = std::chrono::steady_clock;

void check(ncclResult_t result, const char* call) {
  if (result != ncclSuccess && result != ncclInProgress) {
    fail("NCCL: {} failed: {}; NCCL_DEBUG=WARN tells more", call,
         EMBER_IMPORTED(nccl, ncclGetErrorString)(result));
  }
}

using OwnedEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
using OwnedStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

OwnedEvent record_event(cudaStream_t stream) {
  OwnedEvent event(cuda::new_event(), cudaEventDestroy);
  check(cudaEventRecord(event.get(), stream), "cudaEventRecord");
  return event;
}

void order_streams(cudaStream_t earlier, cudaStream_t later) {
  check(cudaStreamWaitEvent(later, record_event(earlier).get(), 0), "cudaStreamWaitEvent");
}

/// Its kernels go before those of backward that are waiting for room on the GPU.
OwnedStream urgent_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1), "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return ncclFloat16;
    case DType::bfloat16: return ncclBfloat16;
    case DType::float32: return ncclFloat32;
    case DType::float64: return ncclFloat64;
    default: fail("NCCL: expected floats to add up, but got {}", dtype);
  }
}

/// A group that stayed open would swallow this thread's later calls, on any communicator.
void in_one_group(FunctionRef<void()> calls) {
  check(EMBER_IMPORTED(nccl, ncclGroupStart)(), "ncclGroupStart");
  try {
    calls();
  } catch (...) {
    EMBER_IMPORTED(nccl, ncclGroupEnd)();
    throw;
  }
  check(EMBER_IMPORTED(nccl, ncclGroupEnd)(), "ncclGroupEnd");
}

}  // namespace

/// The host may be blocked on a GPU that waits for a lost rank, so a watchdog keeps the timeout.
/// Calls on the kernels' stream can block too, and so are never made under its mutex.
class NcclCommunicator::State {
 public:
  State(const ncclUniqueId& id, int rank, int size, Device device, double timeout)
      : queue_(cuda::queue_for(device)), timeout_(timeout) {
    const cuda::DeviceScope scope(device);
    guarded([&] {
      stream_ = urgent_stream();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      EMBER_NCCL(ncclCommInitRankConfig, &communicator_, size, id, rank, &config);
      settle("connecting");
      watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
    });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    watchdog_ = {};
    try {
      const cuda::DeviceScope scope(queue_.device());
      close();
      under_way_.clear();
      stream_.reset();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA itself has gone
    }
  }

  void start(const std::vector<Tensor>& tensors,
             FunctionRef<void(ncclComm_t, cudaStream_t)> calls) {
    const cuda::DeviceScope scope(queue_.device());
    kept_.insert(kept_.end(), tensors.begin(), tensors.end());
    order_streams(queue_.stream(), stream_.get());
    guarded([&] {
      calls(communicator_, stream_.get());
      settle("starting an exchange");  // only then is it in the stream
      under_way_.push_back({record_event(stream_.get()), Clock::now()});
    });
    started_.notify_one();
  }

  void join() {
    const cuda::DeviceScope scope(queue_.device());
    guarded([&] {
      for (Operation& operation : under_way_) operation.is_joined = true;
    });
    order_streams(stream_.get(), queue_.stream());
    kept_.clear();
  }

  bool has_finished() {
    const cuda::DeviceScope scope(queue_.device());
    bool is_idle = false;
    guarded([&] { is_idle = poll(); });
    if (is_idle) kept_.clear();
    return is_idle;
  }

  void abort(const std::string& reason) {
    const cuda::DeviceScope scope(queue_.device());
    const std::lock_guard lock(mutex_);
    give_up(reason);
  }

 private:
  struct Operation {
    OwnedEvent ended;
    Clock::time_point start;
    bool is_joined = false;
  };

  void guarded(FunctionRef<void()> calls) {
    const std::lock_guard lock(mutex_);
    try {
      if (failure_.empty()) return calls();
    } catch (const std::exception& error) {
      give_up(error.what());
    }
    throw Error(failure_);
  }

  [[nodiscard]] bool is_in_progress(const char* what) const {
    ncclResult_t state = ncclSuccess;
    EMBER_NCCL(ncclCommGetAsyncError, communicator_, &state);
    check(state, what);
    return state == ncclInProgress;
  }

  void check_timeout(Clock::time_point start, const char* what) const {
    if (std::chrono::duration<double>(Clock::now() - start).count() > timeout_)
      fail("NCCL: {} has not ended within the timeout of {} s", what, timeout_);
  }

  /// A call on a communicator that does not block goes on in the background.
  void settle(const char* what) const {
    for (const auto start = Clock::now(); is_in_progress(what);) {
      check_timeout(start, what);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  /// Whether nothing is under way any more.
  bool poll() {
    static_cast<void>(is_in_progress("an exchange"));
    for (; !under_way_.empty(); under_way_.pop_front()) {
      if (cuda::has_happened(under_way_.front().ended.get())) continue;
      check_timeout(under_way_.front().start, "an exchange");
      return false;
    }
    return true;
  }

  void give_up(const std::string& reason) {
    if (!failure_.empty()) return;
    failure_ = reason;
    // The abort lets kernels go on with what never arrived.
    for (const Operation& operation : under_way_) {
      if (operation.is_joined && cudaEventQuery(operation.ended.get()) != cudaSuccess)
        cuda::mark_spoiled(queue_.device(), reason);
    }
    if (communicator_ != nullptr)
      EMBER_IMPORTED(nccl, ncclCommAbort)(std::exchange(communicator_, nullptr));
  }

  void watch(const std::stop_token& stop) {
    try {
      const cuda::DeviceScope scope(queue_.device());
      while (!stop.stop_requested()) {
        guarded([&] { poll(); });
        std::unique_lock lock(mutex_);
        started_.wait(lock, stop, [&] { return !under_way_.empty(); });
        started_.wait_for(lock, stop, std::chrono::milliseconds(10), [] { return false; });
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call throws it
    }
  }

  void close() {
    try {
      while (!has_finished()) std::this_thread::sleep_for(std::chrono::microseconds(100));
      // An orderly end may wait for the other ranks, which after a failure may never come.
      if (std::uncaught_exceptions() > 0) return abort("it was left with an exception");
      guarded([&] {
        EMBER_NCCL(ncclCommFinalize, communicator_);
        settle("disconnecting");
        EMBER_NCCL(ncclCommDestroy, std::exchange(communicator_, nullptr));
      });
    } catch (const Error&) {
      order_streams(stream_.get(), queue_.stream());  // before the kept memory is reused
    }
  }

  cuda::Queue& queue_;
  double timeout_;
  OwnedStream stream_ = {nullptr, cudaStreamDestroy};
  std::vector<Tensor> kept_;  ///< the Allocator reuses memory in the order of the kernels alone

  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  std::deque<Operation> under_way_;
  std::string failure_;
  std::condition_variable_any started_;
  std::jthread watchdog_;
};

std::string NcclCommunicator::identity(Device device) {
  // Sums that an NVLink switch takes may differ from run to run. Only this tells NCCL not to ask
  // it.
  [[maybe_unused]] static const int once = setenv("NCCL_NVLS_ENABLE", "0", 0);
  try {
    static_cast<void>(EMBER_IMPORTED(nccl, ncclCommInitRankConfig));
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

NcclCommunicator::NcclCommunicator(const std::string& unique_id, int rank, int size, Device device,
                                   double timeout_seconds) {
  ncclUniqueId id = {};
  unique_id.copy(id.internal, sizeof id.internal);
  state_ = std::make_unique<State>(id, rank, size, device, timeout_seconds);
}

NcclCommunicator::~NcclCommunicator() = default;

void NcclCommunicator::start(const Transfer& transfer) {
  std::vector<Tensor> tensors;
  tensors.reserve(transfer.sends.size() + transfer.receives.size());
  for (const Message& message : transfer.sends) tensors.push_back(message.tensor);
  for (const Message& message : transfer.receives) tensors.push_back(message.tensor);
  state_->start(tensors, [&](ncclComm_t communicator, cudaStream_t stream) {
    in_one_group([&] {
      for (const Message& message : transfer.sends) {
        EMBER_NCCL(ncclSend, message.tensor.address(), message.bytes(), ncclUint8, message.peer,
                   communicator, stream);
      }
      for (const Message& message : transfer.receives) {
        EMBER_NCCL(ncclRecv, message.tensor.bytes(), message.bytes(), ncclUint8, message.peer,
                   communicator, stream);
      }
    });
  });
}

void NcclCommunicator::start_sum(const Tensor& tensor) {
  const ncclDataType_t type = nccl_type(tensor.dtype());
  state_->start({tensor}, [&](ncclComm_t communicator, cudaStream_t stream) {
    EMBER_NCCL(ncclAllReduce, tensor.address(), tensor.bytes(), tensor.numel(), type, ncclSum,
               communicator, stream);
  });
}

void NcclCommunicator::join() { state_->join(); }

bool NcclCommunicator::has_finished() { return state_->has_finished(); }

void NcclCommunicator::abort(const std::string& reason) { state_->abort(reason); }

}  // namespace ember::detail
