#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace ember::detail {

/// Spans one call of `backward` on this thread, so that hooks can leave work for its end.
class PassScope {
 public:
  PassScope();
  PassScope(const PassScope&) = delete;
  PassScope& operator=(const PassScope&) = delete;
  ~PassScope();

  /// The outermost scope, so that a rule which runs a backward of its own is part of it. Null
  /// outside backward.
  [[nodiscard]] static PassScope* current();

  /// `action` is called once every gradient is in place. If the pass or an earlier action throws,
  /// `on_error` is, which must not throw. Lower `order`s come first.
  void at_end(unsigned order, std::function<void()> action, std::function<void()> on_error);
  /// Calls the actions, in order.
  void finish();

 private:
  struct FinalCallback {
    unsigned order;
    std::function<void()> action;
    std::function<void()> on_error;
  };

  std::vector<FinalCallback> callbacks_;
  std::size_t called_ = 0;
};

}  // namespace ember::detail
