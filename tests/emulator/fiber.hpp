#pragma once

#include <cstddef>

namespace emulator {

/// A stack on which a function can be left and resumed. A switch takes a few nanoseconds, where
/// `swapcontext` makes a system call.
class Fiber {
 public:
  /// The first `resume` calls `body`, which must never return.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = delete;  // they are kept for reuse

  /// Runs the fiber until it calls `suspend`.
  void resume();
  void suspend();

 private:
  static void enter();

  std::byte* stack_;
  void (*body_)();
  void* own_top_ = nullptr;
  void* caller_top_ = nullptr;

  // For AddressSanitizer.
  [[maybe_unused]] void* own_frames_ = nullptr;
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] std::size_t caller_bytes_ = 0;
};

}  // namespace emulator
