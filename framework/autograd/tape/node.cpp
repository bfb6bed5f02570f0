#include "framework/autograd/tape/node.hpp"

#include <atomic>

#include "framework/autograd/tape/hooks.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

Node::Node(std::string_view operation) : name(operation) {}

Node::~Node() = default;

void Node::destroy(Node* node) {
  static constinit thread_local Node* waiting = nullptr;
  static constinit thread_local bool freeing = false;
  node->next_to_free_ = std::exchange(waiting, node);
  if (freeing) return;
  freeing = true;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_free_);
  freeing = false;
}

void Node::seal(Ref<Rule> rules, bool saves_values) {
  static constinit std::atomic<std::uint64_t> sealed = 0;
  rules_ = std::move(rules);
  saves_values_ = saves_values;
  sequence_ = sealed.fetch_add(1, std::memory_order_relaxed) + 1;
}

Ref<Rule> Node::rules_for_backward(bool retain) {
  if (!saves_values_) return rules_;

  // Two threads may run backward through one node.
  const std::atomic_ref lock(locked_);
  while (lock.exchange(true, std::memory_order_acquire)) {
  }
  Ref<Rule> rules = retain ? rules_ : std::move(rules_);
  lock.store(false, std::memory_order_release);
  if (!rules) {
    fail(
        "backward: the values that {} saved were freed by an earlier backward; give that one "
        "{{.retain_graph = true}} to go through the graph twice",
        name);
  }
  return rules;
}

Hooks& Node::ensure_hooks() {
  if (!hooks_) hooks_ = make_ref<Hooks>();
  return *hooks_;
}

}  // namespace ember::detail
