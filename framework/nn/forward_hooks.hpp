#pragma once

// What goes with `Module::register_forward_hook` and `register_forward_pre_hook`.

#include <cstdint>
#include <memory>
#include <utility>

namespace ember {
namespace detail {
class ForwardHooks;
}  // namespace detail

namespace nn {

/// The options of forward hooks and pre-hooks.
struct ForwardHookOptions {
  bool prepend = false;  ///< run before the hooks that are there already
  /// The hook does nothing but compute with Variables, so `compile` may replay its kernels in its
  /// place. Any other hook makes a compiled function run eagerly.
  bool replayable = false;
};

/// Removes a forward hook when told to. Dropping the handle leaves the hook in place.
class ForwardHookHandle {
 public:
  ForwardHookHandle() = default;

  /// Takes the hook off. A second call does nothing.
  void remove();
  /// False once the hook is removed or its module is destroyed.
  [[nodiscard]] bool is_registered() const;

 private:
  friend class Module;

  ForwardHookHandle(std::weak_ptr<detail::ForwardHooks> hooks, std::uint64_t id)
      : hooks_(std::move(hooks)), id_(id) {}

  std::weak_ptr<detail::ForwardHooks> hooks_;
  std::uint64_t id_ = 0;
};

}  // namespace nn
}  // namespace ember
