#pragma once

#include <mutex>
#include <string>

#include "framework/autograd/engine/gradient_sum.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// The node that accumulates a Variable's gradient. It does not keep the Variable alive, and lets
/// go of the gradient when that dies, so `create_graph` makes no cycle.
class Leaf final : public Node {
 public:
  explicit Leaf(State& owner);

  [[nodiscard]] bool is_leaf() const override { return true; }

  [[nodiscard]] Variable grad() const;
  void set_grad(GradientSum gradient);
  /// Lets `change` replace the gradient, if there is one, while no other thread can reach it.
  void update_grad(FunctionRef<void(GradientSum& gradient)> change);
  /// Adds to the gradient, and then calls the hooks that wait for that.
  void accumulate(GradientSum gradient);

  /// The Variable, or an undefined one if it has died.
  [[nodiscard]] Variable owner() const;
  void disown();

  std::string label;                 ///< a parameter's name, for drawings and messages
  const Variable* member = nullptr;  ///< where a module registered it, whatever is there now
  bool is_frozen = false;            ///< by `requires_grad_(false)`
  bool has_replicas = false;         ///< on other ranks, under `DataParallel`

 private:
  void report_grad(bool replaces) const;

  mutable std::mutex owner_mutex_;
  State* owner_;
  mutable std::mutex grad_mutex_;
  mutable GradientSum grad_;
};

/// Makes the Leaf if there is none yet.
[[nodiscard]] Leaf& leaf_of(State& state);

}  // namespace ember::detail
