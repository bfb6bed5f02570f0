#pragma once

// Constructing a model whose weights will be loaded.

#include <utility>

#include "framework/autograd/grad_mode.hpp"

namespace ember {
namespace detail {
inline constinit thread_local bool skips_init = false;
}  // namespace detail

namespace nn {

/// Until the end of the scope, the random initialisers of `nn::init`, and so the layers'
/// constructors, draw nothing on this thread and leave NaN. A layer that is made meanwhile throws
/// if it is called before those weights are loaded.
struct [[nodiscard]] SkipInit : private detail::ModeGuard {
  [[nodiscard]] explicit SkipInit(bool skips = true) : ModeGuard(detail::skips_init, skips) {}
};

/// `Model(args...)` under `SkipInit`.
template <class Model, class... Args>
[[nodiscard]] Model skip_init(Args&&... args) {
  const SkipInit skip;
  return Model(std::forward<Args>(args)...);
}

}  // namespace nn
}  // namespace ember
