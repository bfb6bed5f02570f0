#include "framework/distributed/channel.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <set>
#include <thread>

#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

using namespace std::chrono_literals;

std::atomic<std::int64_t> sent_by_process = 0;
std::atomic<unsigned> channels_opened = 0;
constexpr unsigned least_tag_range = 32768;  // which every MPI has

/// Most messages fit into their opening, and so take one round.
struct Opening {
  std::int64_t size;
  char start[184];
};

/// Stands where a message names its operation.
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
    Delivery farewell(tag(), openings(std::string(leaving) + how));
    static_cast<void>(farewell.awaited());
  } catch (const Error&) {
    give_up_on_job();
  }
}

int Channel::tag() const { return static_cast<int>(number % least_tag_range); }

std::int64_t Channel::bytes_sent() { return sent_by_process; }

Transfer Channel::openings(const std::string& message) const {
  Opening own{.size = std::ssize(message), .start = {}};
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

std::vector<std::string> Channel::meet(const std::string& operation, const std::string& note) {
  operation_ = operation;
  std::vector<std::string> messages(job.size);
  const std::string& own = messages[job.rank] = operation + '\0' + note;
  const Transfer first = openings(own);
  carry_out(first);

  constexpr std::int64_t room = sizeof Opening::start;
  const Tensor own_rest =
      std::ssize(own) > room ? host_bytes(std::ssize(own) - room, &own[room]) : Tensor();
  Transfer rest;
  for (const auto& [peer, bytes] : first.receives) {
    const Opening& opening = *bytes.data<const Opening>();
    messages[peer].assign(opening.start, std::min(opening.size, room));
    if (messages[peer].starts_with(leaving))
      break_off(fmt::format("rank {} {}", peer, messages[peer].substr(leaving.size())));
    if (own_rest.defined()) rest.sends.push_back({peer, own_rest});
    if (opening.size > room) rest.receives.push_back({peer, host_bytes(opening.size - room)});
  }
  carry_out(rest);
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
  if (device.is_cpu() || carrier_ || job.size == 1) return;
  const std::string operation = operation_;
  const std::vector<std::string> gpus = meet("the choice of GPUs", GpuLink::identity(device));
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    const auto notes = meet("the start of NCCL", job.rank == 0 ? GpuLink::invitation() : "");
    link_ = std::make_unique<GpuLink>(notes[0], job.rank, job.size, device);
  }
  carrier_ = link_ ? device : Device::cpu();
  operation_ = operation;
}

void Channel::carry_out(const Transfer& transfer) {
  if (!broken_.empty()) fail("{}: the group has ended, because {}", operation_, broken_);
  Transfer by_mpi;
  Transfer by_nccl;
  const auto way_of = [&](const Tensor& tensor) {
    return tensor.device().is_cpu() ? Device::cpu() : carrier_.value();
  };
  std::vector<std::pair<Tensor, Tensor>> detours;  // where a tensor arrives, and where it belongs
  for (const Parcel& parcel : transfer.sends) {
    if (parcel.bytes() == 0) continue;
    const Device way = way_of(parcel.tensor);
    (way.is_cpu() ? by_mpi : by_nccl).sends.push_back({parcel.peer, on_device(parcel.tensor, way)});
    sent_by_process += parcel.bytes();
  }
  for (const auto& [peer, place] : transfer.receives) {
    if (place.numel() == 0) continue;
    const Device way = way_of(place);
    const Tensor arrival =
        way == place.device()
            ? place
            : detours.emplace_back(Tensor::empty(place.shape(), place.dtype(), way), place).first;
    (way.is_cpu() ? by_mpi : by_nccl).receives.push_back({peer, arrival});
  }

  const bool uses_nccl = !by_nccl.sends.empty() || !by_nccl.receives.empty();
  Delivery delivery(tag(), by_mpi);
  if (uses_nccl) link_->start(by_nccl);
  wait([&]() -> std::optional<int> {
    if (const std::optional<int> peer = delivery.awaited()) return peer;
    return uses_nccl && !link_->has_finished() ? std::optional(-1) : std::nullopt;
  });
  for (const auto& [arrival, place] : detours) copy_into(arrival, place);
}

void Channel::wait(FunctionRef<std::optional<int>()> awaited) {
  const auto start = std::chrono::steady_clock::now();
  while (const std::optional<int> peer = awaited()) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > timeout_) {
      break_off(fmt::format("{} has not answered within the timeout of {} s",
                            *peer < 0 ? "a GPU" : fmt::format("rank {}", *peer), timeout_));
    }
    if (in_background_ || waited > 20ms) {
      std::this_thread::sleep_for(100us);
    } else {
      std::this_thread::yield();
    }
  }
}

void Channel::break_off(const std::string& reason) {
  broken_ = reason;
  give_up_on_job();
  fail("rank {} cannot go on with {}: {}", job.rank, operation_, reason);
}

}  // namespace ember::detail
