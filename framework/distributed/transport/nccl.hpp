#pragma once

// All that Ember asks of NCCL. nccl.cpp has it, and no_nccl.cpp stands in where there is none.

#include <memory>
#include <string>

#include "framework/distributed/transport/transfer.hpp"

namespace ember::detail {

/// An NCCL communicator with one GPU of each rank. Its transfers have a stream of their own, beside
/// the kernels'.
class NcclCommunicator {
 public:
  /// Identifies a GPU within the job. Empty if NCCL is unavailable.
  [[nodiscard]] static std::string identity(Device device);
  /// An `ncclUniqueId`. One rank makes it, and every rank passes it to the constructor.
  [[nodiscard]] static std::string unique_id();

  NcclCommunicator(const std::string& unique_id, int rank, int size, Device device);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator();

  /// Its tensors are on that device. It begins once the kernels queued so far have ended.
  void start(const Transfer& transfer);
  [[nodiscard]] bool has_finished();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ember::detail
