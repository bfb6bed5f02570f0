#pragma once

// What operations call to follow Autocast. Where it is off, each of these changes nothing.

#include "framework/autograd/autocast.hpp"
#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// The dtype in which a product takes an operand of `dtype`.
[[nodiscard]] inline DType autocast_narrow(DType dtype) {
  return autocast_enabled && widened(dtype) == DType::float32 ? DType::bfloat16 : dtype;
}

/// The dtype of a loss or a reduction of `dtype`.
[[nodiscard]] inline DType autocast_wide(DType dtype) {
  return autocast_enabled ? widened(dtype) : dtype;
}

/// Whether an operation that wants one dtype is to take both of these as float32.
[[nodiscard]] inline bool autocast_promotes(const Variable& a, const Variable& b) {
  return autocast_enabled && a.defined() && b.defined() && a.dtype() != b.dtype() &&
         widened(a.dtype()) == widened(b.dtype());
}

/// Turns Autocast off until the end of the scope.
struct [[nodiscard]] NoAutocast : private ModeGuard {
  NoAutocast() : ModeGuard(autocast_enabled, false) {}
};

/// Casts the operands of an operation that runs in bfloat16, and keeps Autocast off within it:
///
///     if (is_autocast_enabled()) {
///       const AutocastOperands cast(into.out);
///       return linear(cast(x), cast.weight(weight), cast.weight(bias), into);
///     }
///
/// Each cast is a node of its own on the tape, also where its elements come from the cache. So the
/// gradients of a weight's uses add up in float32, and no graph depends on an earlier one.
class AutocastOperands {
 public:
  /// As in PyTorch, a call with `out` is left as it was written.
  explicit AutocastOperands(const Variable& out = {})
      : casts_(autocast_enabled && !out.defined()) {}

  /// An undefined Variable stays so. The cast of a parameter, or of a view of one, is cached.
  [[nodiscard]] Variable operator()(const Variable& x) const { return narrowed(x, false); }
  /// The same for an operand that is likely to come again, be it a parameter or not.
  [[nodiscard]] Variable weight(const Variable& x) const { return narrowed(x, true); }

 private:
  [[nodiscard]] Variable narrowed(const Variable& x, bool is_weight) const;

  bool casts_;
  NoAutocast off_;
};

/// Empties this thread's cache of casts, after a write that left a storage's version as it was.
void clear_autocast_cache();

}  // namespace ember::detail
