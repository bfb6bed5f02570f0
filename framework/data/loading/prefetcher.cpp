#include "framework/data/prefetcher.hpp"

#include <utility>

#include "framework/autograd/grad_mode.hpp"
#include "framework/core/thread_scopes.hpp"

namespace ember::detail {

Prefetcher::Prefetcher(Make make, std::int64_t count, int threads, std::int64_t ahead)
    : make_(std::move(make)), count_(count), ahead_(ahead) {
  for (int i = 0; i < threads && i < count; ++i) {
    threads_.emplace_back([this, recording = is_grad_enabled()](const std::stop_token& stop) {
      const EnableGrad like_the_caller(recording);
      const StayOnThread leave_the_team_to_the_model;
      work(stop);
    });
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
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return ready_.contains(taken_); });
  Outcome outcome = std::move(ready_.extract(taken_++).mapped());
  lock.unlock();
  room_.notify_one();
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  return std::move(outcome.result);
}

}  // namespace ember::detail
