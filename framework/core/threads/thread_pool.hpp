#pragma once

#include <memory>
#include <mutex>

#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// The threads behind `parallel_for`: a private oneTBB arena. It starts with the first loop, with
/// as many threads as the system then allows.
class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool();

  [[nodiscard]] int size() const { return size_; }

  /// Calls `work(0)` on this thread and `work(1)` to `work(workers - 1)` on whichever is free, and
  /// waits for them. `work` must not throw.
  void run(int workers, FunctionRef<void(int)> work);

 private:
  struct Arena;

  int size_;
  std::mutex starting_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace ember::detail
