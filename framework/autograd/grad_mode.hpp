#pragma once

#include <utility>

namespace ember {
namespace detail {

inline constinit thread_local bool grad_enabled = true;
inline constinit thread_local bool anomaly_enabled = false;

/// Sets one of this thread's modes until the end of the scope.
class ModeGuard {
 public:
  ModeGuard(bool& mode, bool value) : mode_(mode), before_(std::exchange(mode, value)) {}
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { mode_ = before_; }

 private:
  bool& mode_;
  bool before_;
};

}  // namespace detail

/// Whether operations on this thread are recorded for backward.
[[nodiscard]] inline bool is_grad_enabled() { return detail::grad_enabled; }

/// Stops recording on this thread until the end of the scope.
struct [[nodiscard]] NoGrad : private detail::ModeGuard {
  [[nodiscard]] NoGrad() : ModeGuard(detail::grad_enabled, false) {}
};

/// Turns recording on, or off, on this thread until the end of the scope.
struct [[nodiscard]] EnableGrad : private detail::ModeGuard {
  [[nodiscard]] explicit EnableGrad(bool enabled = true)
      : ModeGuard(detail::grad_enabled, enabled) {}
};

/// Until the end of the scope, the first operation on this thread whose result or gradient holds a
/// NaN throws an error that names it. Every result is read once more, so it is for debugging.
struct [[nodiscard]] DetectAnomaly : private detail::ModeGuard {
  [[nodiscard]] explicit DetectAnomaly(bool enabled = true)
      : ModeGuard(detail::anomaly_enabled, enabled) {}
};

}  // namespace ember
