#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/core/function_ref.hpp"
#include "framework/distributed/gpu_link.hpp"
#include "framework/distributed/job.hpp"

namespace ember::detail {

/// A conversation among all ranks, held by one thread at a time. Every rank opens its channels in
/// the same order. Nothing on a channel waits longer than its timeout.
class Channel {
 public:
  explicit Channel(double timeout_seconds);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  /// Tells the others that this rank has left, without waiting for them.
  ~Channel();

  /// Opens an operation, and returns each rank's note. If the ranks do not all give the same
  /// `operation`, all of them throw, and the channel stays usable.
  std::vector<std::string> meet(const std::string& operation, const std::string& note = {});
  /// Goes on with the operation that was opened last.
  void carry_out(const Transfer& transfer);
  /// All ranks call it before GPU tensors first travel. With a GPU each they then use NCCL.
  void prepare_for(Device device);

  /// While a rank has other work, waiting sleeps rather than spins.
  void set_in_background(bool background) { in_background_ = background; }

  [[nodiscard]] double timeout() const { return timeout_; }
  /// By all of this process's channels.
  [[nodiscard]] static std::int64_t bytes_sent();

  const Job& job = join_job();
  const unsigned number;  ///< how many were opened before it

 private:
  /// To and from every other rank: the start of a message, and the size of the whole.
  [[nodiscard]] Transfer openings(const std::string& message) const;
  [[nodiscard]] int tag() const;
  void wait(FunctionRef<std::optional<int>()> awaited);
  [[noreturn]] void break_off(const std::string& reason);

  double timeout_;
  std::string operation_;
  std::string broken_;  ///< why it can no longer be used
  std::atomic<bool> in_background_ = false;
  std::optional<Device> carrier_;  ///< where GPU tensors travel from: that of the link, or the CPU
  std::unique_ptr<GpuLink> link_;
};

/// Plain values as a note, and back.
template <class T>
[[nodiscard]] std::string note_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}
template <class T>
[[nodiscard]] std::vector<T> values_in(const std::string& note) {
  std::vector<T> values(note.size() / sizeof(T));
  note.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

}  // namespace ember::detail
