#pragma once

#include <mutex>
#include <string>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Where a Variable's gradient collects. It does not keep the Variable alive, and lets go of the
/// gradient when that dies, so `create_graph` makes no cycle.
class Leaf final : public Node {
 public:
  explicit Leaf(State& owner);

  [[nodiscard]] bool is_leaf() const override { return true; }

  [[nodiscard]] Variable grad() const;
  void set_grad(Variable gradient);
  /// Adds to the gradient, and then calls the hooks that wait for that.
  void accumulate(Variable gradient);

  /// The Variable, or an undefined one if it has died.
  [[nodiscard]] Variable owner() const;
  void disown();

  std::string label;  ///< a parameter's name, for drawings of the tape

 private:
  mutable std::mutex owner_mutex_;
  State* owner_;
  mutable std::mutex grad_mutex_;
  Variable grad_;
};

/// Makes the Leaf if there is none yet.
[[nodiscard]] Leaf& leaf_of(State& state);

}  // namespace ember::detail
