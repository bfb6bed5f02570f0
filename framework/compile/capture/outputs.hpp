#pragma once

#include <optional>
#include <unordered_map>

#include "framework/compile/calls/effects.hpp"
#include "framework/compile/capture/recording.hpp"

namespace ember::detail::compiler {

inline constexpr const char* returns_differentiable =
    "returns a result that could still be differentiated; call backward inside it, or call it "
    "under NoGrad, or detach the result";

/// Whether its gradient by some leaf needs none of the values that backward has freed.
[[nodiscard]] bool is_differentiable(const Variable& result);

/// Describes the Variables that outlive a captured call, so that a replay can make their like.
class OutputList {
 public:
  /// `outsider_of` names a Variable that was there before the call.
  OutputList(Recording& recording, const Given& given, FunctionRef<Outsider(State&)> outsider_of,
             std::vector<Effects::Output>& outputs, Digest& digest)
      : recording_(recording),
        given_(given),
        outsider_of_(outsider_of),
        outputs_(outputs),
        digest_(digest) {}

  /// Its place in the list, unless it is undefined.
  [[nodiscard]] std::optional<std::size_t> add(const Variable& variable);
  [[nodiscard]] std::vector<DeferredGradient> add(std::span<const DeferredGradient> passes);

 private:
  [[nodiscard]] Tensor kept(const Tensor& tensor);
  [[nodiscard]] std::size_t append(Effects::Output output);
  [[nodiscard]] std::size_t add_made(State& state);

  Recording& recording_;
  const Given& given_;
  FunctionRef<Outsider(State&)> outsider_of_;
  std::vector<Effects::Output>& outputs_;
  Digest& digest_;
  std::unordered_map<const State*, std::size_t> places_;
};

}  // namespace ember::detail::compiler
