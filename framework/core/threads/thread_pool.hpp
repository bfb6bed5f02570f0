#pragma once

#include <memory>

#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// The threads behind `parallel_for`: a private oneTBB arena.
class Team {
 public:
  explicit Team(int size);
  ~Team();

  [[nodiscard]] int size() const { return size_; }

  /// Calls `work(0)` on this thread and `work(1)` to `work(members - 1)` on whichever is free, and
  /// waits for them. `work` must not throw.
  void run(int members, FunctionRef<void(int)> work);

 private:
  struct Arena;

  int size_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace ember::detail
