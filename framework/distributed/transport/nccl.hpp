#pragma once

// All that Ember asks of NCCL. nccl.cpp has it, and no_nccl.cpp stands in where there is none.

#include <memory>
#include <string>

#include "framework/distributed/transport/transfer.hpp"

namespace ember::detail {

/// An NCCL communicator with one GPU of each rank, used by one thread at a time. Its operations
/// have a stream of their own, beside the kernels'. Each begins once the kernels queued so far have
/// ended, and its tensors, which are on that GPU, are kept until `join` or `has_finished`.
///
/// If an operation fails or outlasts the timeout, all are aborted, and each later call throws.
class NcclCommunicator {
 public:
  /// Identifies a GPU within the job. Empty if NCCL is unavailable.
  [[nodiscard]] static std::string identity(Device device);
  /// An `ncclUniqueId`. One rank makes it, and every rank passes it to the constructor.
  [[nodiscard]] static std::string unique_id();

  NcclCommunicator(const std::string& unique_id, int rank, int size, Device device,
                   double timeout_seconds);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  /// Waits for what is under way.
  ~NcclCommunicator();

  void start(const Transfer& transfer);
  /// Adds up the ranks' contiguous floats, in place.
  void start_sum(const Tensor& tensor);

  /// Makes later kernels wait for all that was started. The host does not.
  void join();
  [[nodiscard]] bool has_finished();
  void abort(const std::string& reason);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ember::detail
