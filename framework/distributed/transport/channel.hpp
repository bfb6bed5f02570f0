#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/core/function_ref.hpp"
#include "framework/distributed/transport/job.hpp"
#include "framework/distributed/transport/nccl.hpp"

namespace ember::detail {

/// A communicator among all ranks, used by one thread at a time. Every rank opens its channels in
/// the same order. Nothing on a channel waits longer than its timeout.
class Channel {
 public:
  explicit Channel(double timeout_seconds);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  /// Tells the others that this rank has left, without waiting for them.
  ~Channel();

  /// Opens an operation, and returns each rank's payload. If the ranks do not all give the same
  /// `operation`, all of them throw, and the channel stays usable.
  std::vector<std::string> rendezvous(const std::string& operation,
                                      const std::string& payload = {});
  /// Goes on with the operation that was opened last.
  void send_and_receive(const Transfer& transfer) { carry(transfer, true); }
  /// The same, for a round that all ranks take. Kernels wait for NCCL's part, but the host does
  /// not.
  void queue_transfer(const Transfer& transfer);
  /// Starts to add up the ranks' contiguous floats in place, unless they cannot travel by NCCL.
  /// No kernel may use the tensor until `join_sums`.
  [[nodiscard]] bool start_sum(const Tensor& tensor);
  void join_sums();
  /// All ranks call it before GPU tensors are first sent. With a GPU each they then use NCCL.
  void prepare_for(Device device);

  /// While a rank has other work, waiting sleeps rather than spins.
  void set_in_background(bool background) { in_background_ = background; }

  /// Numbers things that all ranks make together. Call it just after a rendezvous, so that they
  /// agree.
  [[nodiscard]] std::int64_t next_serial() { return ++serials_; }

  [[nodiscard]] double timeout() const { return timeout_; }
  /// By all of this process's channels.
  [[nodiscard]] static std::int64_t bytes_sent();

  const Job& job = join_job();
  const unsigned number;  ///< how many were opened before it

 private:
  /// To and from every other rank: the start of a message, and the size of the whole.
  [[nodiscard]] Transfer headers(const std::string& message) const;
  [[nodiscard]] int tag() const;
  void carry(const Transfer& transfer, bool host_waits);
  void check_unbroken() const;
  /// A failure of NCCL ends the channel.
  void use_nccl(FunctionRef<void()> calls);
  [[noreturn]] void drop_nccl(int peer);
  void wait(FunctionRef<std::optional<int>()> awaited);
  [[noreturn]] void abort_with(const std::string& reason);

  double timeout_;
  std::int64_t serials_ = 0;
  std::string operation_;
  std::string broken_;  ///< why it can no longer be used
  std::atomic<bool> in_background_ = false;
  std::optional<Device>
      transport_device_;  ///< where GPU tensors are sent from: NCCL's device, or the CPU
  std::unique_ptr<NcclCommunicator> nccl_;
  std::int64_t unawaited_ = 0;  ///< how many operations `nccl_` has had that the host left to it
};

/// Plain values as a payload's bytes, and back.
template <class T>
[[nodiscard]] std::string to_payload(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}
template <class T>
[[nodiscard]] std::vector<T> from_payload(const std::string& payload) {
  std::vector<T> values(payload.size() / sizeof(T));
  payload.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

}  // namespace ember::detail
