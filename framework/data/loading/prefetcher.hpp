#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace ember::detail {

/// Makes `make(0)` to `make(count - 1)` on threads of its own, and hands them out in that order.
class Prefetcher {
 public:
  using Make = std::function<std::shared_ptr<void>(std::int64_t)>;

  /// At most `ahead` results are begun and not yet taken.
  Prefetcher(Make make, std::int64_t count, int threads, std::int64_t ahead);

  /// Waits for the next result, or throws what making it threw.
  [[nodiscard]] std::shared_ptr<void> take();

 private:
  struct Outcome {
    std::shared_ptr<void> result;
    std::exception_ptr failure;
  };

  void work(const std::stop_token& stop);

  Make make_;
  std::int64_t count_;
  std::int64_t ahead_;
  std::mutex mutex_;
  std::condition_variable_any room_;
  std::condition_variable arrived_;
  std::int64_t begun_ = 0;
  std::int64_t taken_ = 0;
  std::map<std::int64_t, Outcome> ready_;
  std::vector<std::jthread> threads_;  // last, so that they are joined first
};

}  // namespace ember::detail
