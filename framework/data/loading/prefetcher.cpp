#include "framework/data/loading/prefetcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "framework/autograd/grad_mode.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/system/host.hpp"
#include "framework/core/threads/thread_scopes.hpp"

namespace ember::detail {

Prefetcher::Prefetcher(Make make, std::int64_t count, int threads, std::int64_t ahead)
    : make_(std::move(make)), count_(count), ahead_(ahead) {
  const auto run = [this, recording = is_grad_enabled()](const std::stop_token& stop) {
    const EnableGrad grad_mode(recording);
    const SerialScope serial;
    work(stop);
  };
  const auto wanted = static_cast<int>(std::min<std::int64_t>(threads, count));
  // Stacks that took all the address space would leave the workers none to work in.
  const int allowed = memory_rlimit() ? startable_threads(wanted) : wanted;
  try {
    while (std::ssize(threads_) < allowed) threads_.emplace_back(run);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the warning follows
  }
  if (std::ssize(threads_) < wanted) {
    warn_once(
        "workers",
        fmt::format("DataLoader: only {} of {} workers could start within the system's limits",
                    threads_.size(), threads));
  }
}

void Prefetcher::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (room_.wait(lock, stop, [&] { return begun_ < count_ && begun_ - taken_ < ahead_; }) &&
         !stop.stop_requested()) {
    const std::int64_t number = begun_++;
    lock.unlock();
    Outcome outcome;
    try {
      outcome.result = make_(number);
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    lock.lock();
    ready_.emplace(number, std::move(outcome));
    arrived_.notify_one();
  }
}

std::shared_ptr<void> Prefetcher::take() {
  if (threads_.empty()) return make_(taken_++);
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return ready_.contains(taken_); });
  Outcome outcome = std::move(ready_.extract(taken_++).mapped());
  lock.unlock();
  room_.notify_one();
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  return std::move(outcome.result);
}

}  // namespace ember::detail
