#pragma once

#include "framework/autograd/grad_mode.hpp"
#include "framework/core/dtype.hpp"

namespace ember {
namespace detail {

inline constinit thread_local bool autocast_enabled = false;

}  // namespace detail

/// Whether mixed precision is on for this thread.
[[nodiscard]] inline bool is_autocast_enabled() { return detail::autocast_enabled; }

/// The options of `Autocast`.
struct AutocastOptions {
  DType dtype = DType::bfloat16;  ///< no other is supported: float16 would need loss scaling
  bool enabled = true;            ///< false turns an enclosing Autocast off
};

/// Mixed precision on this thread, until the end of the scope. Products, convolutions, attention
/// and recurrent layers run in bfloat16, and losses and reductions give float32. Parameters and
/// their gradients keep their dtype, float64 is left alone, and backward runs without it.
///
/// A weight is cast once, unless it changes. The casts are kept until the outermost scope ends.
class [[nodiscard]] Autocast {
 public:
  [[nodiscard]] explicit Autocast(const AutocastOptions& options = {});
  ~Autocast();

 private:
  bool enabled_;
  detail::ModeGuard mode_;
};

}  // namespace ember
