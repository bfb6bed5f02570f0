#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace ember::detail {

/// Runs tasks one after another, on a thread that starts with the first.
class Worker {
 public:
  void push(std::function<void()> task);
  /// Waits for all tasks. If one threw, those after it were dropped, and this throws in its place.
  void wait();

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> tasks_;  ///< the first may be running
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace ember::detail
