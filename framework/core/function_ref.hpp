#pragma once

#include <concepts>
#include <utility>

namespace ember {

template <class Signature>
class FunctionRef;

/// A borrowed callable, for parameters only: it must not outlive the call that it is passed to.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
    requires(!std::same_as<F, FunctionRef> && std::is_object_v<F> &&
             std::is_invocable_r_v<Result, const F&, Args...>)
  FunctionRef(const F& function)
      : function_(&function), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const F*>(target))(std::forward<Args>(args)...);
        }) {}
  FunctionRef(Result (*function)(Args...))
      : function_(reinterpret_cast<const void*>(function)),
        call_([](const void* target, Args... args) -> Result {
          return reinterpret_cast<Result (*)(Args...)>(const_cast<void*>(target))(
              std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(function_, std::forward<Args>(args)...); }

 private:
  const void* function_;
  Result (*call_)(const void*, Args...);
};

}  // namespace ember
