#include "framework/distributed/group/worker.hpp"

#include <system_error>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/threads/thread_scopes.hpp"

namespace ember::detail {

void Worker::push(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  try {
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  } catch (const std::system_error& error) {
    fail("the thread that communicates with other ranks cannot start: {}", error.what());
  }
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

void Worker::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return tasks_.empty(); });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Worker::run(const std::stop_token& stop) {
  const SerialScope serial;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
    const std::function<void()>& task = tasks_.front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) task();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = std::move(failure);
    tasks_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace ember::detail
