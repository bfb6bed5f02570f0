#pragma once

// All that Ember asks of NCCL. nccl.cpp has it, and no_nccl.cpp stands in where there is none.

#include <memory>
#include <string>

#include "framework/distributed/transfer.hpp"

namespace ember::detail {

/// Joins one GPU of each rank. Its transfers have a stream of their own, beside the kernels'.
class GpuLink {
 public:
  /// Tells a GPU from all others in the job. Empty if NCCL is not to be had.
  [[nodiscard]] static std::string identity(Device device);
  /// One rank makes it, and every rank constructs its link with it.
  [[nodiscard]] static std::string invitation();

  GpuLink(const std::string& invitation, int rank, int size, Device device);
  GpuLink(const GpuLink&) = delete;
  GpuLink& operator=(const GpuLink&) = delete;
  ~GpuLink();

  /// Its tensors are on that device. It begins once the kernels queued so far have ended.
  void start(const Transfer& transfer);
  [[nodiscard]] bool has_finished();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ember::detail
