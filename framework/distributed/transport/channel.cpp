#include "framework/distributed/transport/channel.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <set>
#include <thread>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

using namespace std::chrono_literals;

std::atomic<std::int64_t> sent_by_process = 0;
std::atomic<unsigned> channels_opened = 0;
constexpr unsigned least_tag_range = 32768;  // which every MPI has

/// Most messages fit into a fixed-size header, and so take one round.
struct Header {
  std::int64_t size;
  std::int64_t unawaited;
  char start[176];
};

/// Takes the place of the operation's name when a rank leaves.
constexpr std::string_view leaving = "\x01";

Tensor host_bytes(std::int64_t count, const void* from = nullptr) {
  Tensor tensor = Tensor::empty({count}, DType::uint8);
  if (from != nullptr) std::memcpy(tensor.bytes(), from, count);
  return tensor;
}

std::string text_in(const Tensor& bytes) {
  return {bytes.data<const char>(), static_cast<std::size_t>(bytes.numel())};
}

}  // namespace

Channel::Channel(double timeout_seconds) : number(channels_opened++), timeout_(timeout_seconds) {}

Channel::~Channel() {
  if (!broken_.empty()) return;
  try {
    const char* how = std::uncaught_exceptions() > 0 ? "has left with an exception" : "has left";
    PendingTransfer farewell(tag(), headers(std::string(leaving) + how));
    static_cast<void>(farewell.awaited());
  } catch (const Error&) {
    skip_mpi_finalize();
  }
}

int Channel::tag() const { return static_cast<int>(number % least_tag_range); }

std::int64_t Channel::bytes_sent() { return sent_by_process; }

Transfer Channel::headers(const std::string& message) const {
  Header own{.size = std::ssize(message), .unawaited = unawaited_, .start = {}};
  message.copy(own.start, sizeof own.start);
  const Tensor bytes = host_bytes(sizeof own, &own);
  Transfer transfer;
  for (int peer = 0; peer < job.size; ++peer) {
    if (peer == job.rank) continue;
    transfer.sends.push_back({peer, bytes});
    transfer.receives.push_back({peer, host_bytes(sizeof own)});
  }
  return transfer;
}

std::vector<std::string> Channel::rendezvous(const std::string& operation,
                                             const std::string& payload) {
  detail::refuse_capture("exchanges data between ranks");
  operation_ = operation;
  std::vector<std::string> messages(job.size);
  const std::string& own = messages[job.rank] = operation + '\0' + payload;
  const Transfer first = headers(own);
  send_and_receive(first);

  constexpr std::int64_t room = sizeof Header::start;
  const Tensor own_rest =
      std::ssize(own) > room ? host_bytes(std::ssize(own) - room, &own[room]) : Tensor();
  Transfer rest;
  for (const auto& [peer, bytes] : first.receives) {
    const Header& header = *bytes.data<const Header>();
    messages[peer].assign(header.start, std::min(header.size, room));
    if (messages[peer].starts_with(leaving))
      abort_with(fmt::format("rank {} {}", peer, messages[peer].substr(leaving.size())));
    if (own_rest.defined()) rest.sends.push_back({peer, own_rest});
    if (header.size > room) rest.receives.push_back({peer, host_bytes(header.size - room)});
  }
  for (const auto& [peer, bytes] : first.receives) {
    if (bytes.data<const Header>()->unawaited != unawaited_) drop_nccl(peer);
  }
  send_and_receive(rest);
  for (const auto& [peer, bytes] : rest.receives) messages[peer] += text_in(bytes);

  for (int peer = 0; peer < job.size; ++peer) {
    const std::string theirs = messages[peer].substr(0, messages[peer].find('\0'));
    if (theirs != operation) {
      fail("the ranks are out of step: rank {} is at {}, but rank {} is at {}", job.rank, operation,
           peer, theirs);
    }
    messages[peer].erase(0, operation.size() + 1);
  }
  return messages;
}

void Channel::prepare_for(Device device) {
  if (device.is_cpu() || transport_device_ || job.size == 1) return;
  const std::string operation = operation_;
  const std::vector<std::string> gpus =
      rendezvous("the choice of GPUs", NcclCommunicator::identity(device));
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    const auto payloads =
        rendezvous("the start of NCCL", job.rank == 0 ? NcclCommunicator::unique_id() : "");
    use_nccl([&] {
      nccl_ = std::make_unique<NcclCommunicator>(payloads[0], job.rank, job.size, device, timeout_);
    });
  }
  transport_device_ = nccl_ ? device : Device::cpu();
  operation_ = operation;
}

void Channel::queue_transfer(const Transfer& transfer) {
  carry(transfer, false);
  if (nccl_) ++unawaited_;
}

bool Channel::start_sum(const Tensor& tensor) {
  check_unbroken();
  prepare_for(tensor.device());
  if (!nccl_ || tensor.device().is_cpu() || tensor.numel() == 0) return false;
  const Tensor sum = on_device(tensor, *transport_device_);
  use_nccl([&] { nccl_->start_sum(sum); });
  ++unawaited_;
  sent_by_process += 2 * (job.size - 1) * sum.numel() * size_of(sum.dtype()) / job.size;
  if (sum.device() != tensor.device()) {
    join_sums();
    copy_into(sum, tensor);
  }
  return true;
}

void Channel::join_sums() {
  if (nccl_) use_nccl([&] { nccl_->join(); });
}

void Channel::carry(const Transfer& transfer, bool host_waits) {
  check_unbroken();
  Transfer by_mpi;
  Transfer by_nccl;
  const auto transport_of = [&](const Tensor& tensor) {
    return tensor.device().is_cpu() ? Device::cpu() : transport_device_.value();
  };
  std::vector<std::pair<Tensor, Tensor>> staged;  // where a tensor arrives, and where it belongs
  for (const Message& message : transfer.sends) {
    if (message.bytes() == 0) continue;
    const Device way = transport_of(message.tensor);
    (way.is_cpu() ? by_mpi : by_nccl)
        .sends.push_back({message.peer, on_device(message.tensor, way)});
    sent_by_process += message.bytes();
  }
  for (const auto& [peer, place] : transfer.receives) {
    if (place.numel() == 0) continue;
    const Device way = transport_of(place);
    const Tensor arrival =
        way == place.device()
            ? place
            : staged.emplace_back(Tensor::empty(place.shape(), place.dtype(), way), place).first;
    (way.is_cpu() ? by_mpi : by_nccl).receives.push_back({peer, arrival});
  }

  const bool uses_nccl = !by_nccl.sends.empty() || !by_nccl.receives.empty();
  PendingTransfer pending(tag(), by_mpi);
  if (uses_nccl) {
    use_nccl([&] {
      nccl_->start(by_nccl);
      if (!host_waits) nccl_->join();
    });
  }
  wait([&]() -> std::optional<int> {
    if (const std::optional<int> peer = pending.awaited()) return peer;
    bool has_finished = true;
    if (uses_nccl && host_waits) use_nccl([&] { has_finished = nccl_->has_finished(); });
    return has_finished ? std::nullopt : std::optional(-1);
  });
  for (const auto& [arrival, place] : staged) copy_into(arrival, place);
}

void Channel::check_unbroken() const {
  if (!broken_.empty()) fail("{}: the group has ended, because {}", operation_, broken_);
}

void Channel::use_nccl(FunctionRef<void()> calls) {
  try {
    calls();
  } catch (const Error& error) {
    abort_with(error.what());
  }
}

// A rank that threw within an operation has left the others' GPUs waiting, and its next sum would
// be taken for the one that it missed. All ranks notice together, and connect again when needed.
void Channel::drop_nccl(int peer) {
  const std::string reason =
      fmt::format("one of ranks {} and {} has missed an exchange between GPUs", job.rank, peer);
  if (nccl_) nccl_->abort(reason);
  nccl_.reset();
  transport_device_.reset();
  unawaited_ = 0;
  fail("the ranks are out of step at {}: {}", operation_, reason);
}

void Channel::wait(FunctionRef<std::optional<int>()> awaited) {
  const auto start = std::chrono::steady_clock::now();
  while (const std::optional<int> peer = awaited()) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > timeout_) {
      abort_with(fmt::format("{} has not answered within the timeout of {} s",
                             *peer < 0 ? "a GPU" : fmt::format("rank {}", *peer), timeout_));
    }
    if (in_background_ || waited > 20ms) {
      std::this_thread::sleep_for(100us);
    } else {
      std::this_thread::yield();
    }
  }
}

void Channel::abort_with(const std::string& reason) {
  broken_ = reason;
  skip_mpi_finalize();
  fail("rank {} cannot go on with {}: {}", job.rank, operation_, reason);
}

}  // namespace ember::detail
