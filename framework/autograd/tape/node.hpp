#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "framework/autograd/variable/value.hpp"
#include "framework/core/memory/small_blocks.hpp"

namespace ember {
class Variable;
}

namespace ember::detail {

class Node;
class Hooks;
struct DeferredResults;

/// A place on the tape: one result of a node.
struct Edge {
  Ref<Node> node;
  int output = 0;
};

/// One step of backward, as a rule sees it.
struct RuleCall {
  Node& node;
  std::span<const Variable> gradients;   ///< one per result of the operation
  std::span<const std::uint8_t> wanted;  ///< one per input of the rule
  std::span<Variable> results;           ///< where their gradients go
  DeferredResults& deferred;             ///< or, for those that are not built, here
};

/// Gives the gradients of some consecutive inputs of a node, from the values that it saved.
struct Rule : RefCounted, SmallObject {
  virtual ~Rule() = default;
  static void destroy(Rule* rule) { delete rule; }

  virtual void apply(const RuleCall& call) const = 0;

  Ref<Rule> next;
  std::size_t first_input = 0;
  std::size_t input_count = 0;
  bool takes_sparse = false;
  bool once_differentiable = false;
  bool gives_dense = false;  ///< a sparse gradient from it stands for a dense one
  bool is_view = false;      ///< it is a `ViewRule`
};

/// One recorded operation. It keeps its inputs' nodes alive, but no Variable.
class Node : public RefCounted, public SmallObject {
 public:
  struct Input {
    Edge edge;  ///< without a node where the input wants no gradient
    Signature signature;
  };

  explicit Node(std::string_view operation);
  virtual ~Node();
  /// Frees without recursion, so a tape may be of any depth.
  static void destroy(Node* node);

  /// Marks the node as complete. It then has a higher `sequence` than every node that it depends
  /// on.
  void seal(Ref<Rule> rules, bool saves_values);

  /// The rules, for one step of backward. Unless `retain` is set, the node lets go of those that
  /// saved values, and asking again throws.
  [[nodiscard]] Ref<Rule> rules_for_backward(bool retain);

  /// Whether it has let go of them.
  [[nodiscard]] bool is_spent() const { return saves_values_ && !rules_; }
  /// Whether it stands for the spent tape of a replayed result, which may lead anywhere.
  [[nodiscard]] bool hides_inputs() const { return inputs.empty() && is_spent(); }

  /// The rule of a view, or else null.
  [[nodiscard]] const Rule* view_rule() const {
    return !saves_values_ && rules_ && rules_->is_view ? rules_.get() : nullptr;
  }

  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  [[nodiscard]] virtual bool is_leaf() const { return false; }

  /// Null until something is attached.
  [[nodiscard]] Hooks* hooks() const { return hooks_.get(); }
  [[nodiscard]] Hooks& ensure_hooks();

  const std::string name;
  SmallBlockVector<Input> inputs;
  SmallBlockVector<Signature> outputs;

 private:
  Ref<Rule> rules_;
  Ref<Hooks> hooks_;
  Node* next_to_free_ = nullptr;
  std::uint64_t sequence_ = 0;
  bool saves_values_ = false;
  bool locked_ = false;
};

}  // namespace ember::detail
