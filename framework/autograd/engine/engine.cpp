#include "framework/autograd/engine.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/gradient_sum.hpp"
#include "framework/autograd/engine/graph.hpp"
#include "framework/autograd/engine/pass_scope.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/deferred_results.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember {
namespace detail {
namespace {

using Index = Graph::Index;

SmallBlockVector<Edge> edges_of(const char* operation, const char* role,
                                std::span<const Variable> variables) {
  SmallBlockVector<Edge> edges;
  for (const Variable& variable : variables) {
    if (!variable.requires_grad()) {
      fail(
          "{}: {} {}, of shape {}, does not require a gradient and was not computed from anything "
          "that does",
          operation, role, edges.size(), variable.shape());
    }
    edges.push_back(variable.state().current_edge());
  }
  return edges;
}

Variable starting_gradient(const char* operation, const Variable& output, const Variable& given) {
  if (!given.defined()) {
    if (output.numel() != 1) {
      fail(
          "{}: an output of shape {} needs an upstream gradient; give one, or reduce it with sum() "
          "or mean()",
          operation, output.shape());
    }
    return Variable(filled(output.shape(), 1, output.dtype(), output.device()));
  }
  if (given.shape() != output.shape()) {
    fail("{}: the upstream gradient has shape {}, but its output has shape {}", operation,
         given.shape(), output.shape());
  }
  return is_grad_enabled() ? given : given.detach();
}

/// A combined version of the gradients. A write gives a dense one a new version, and a sparse one a
/// new storage.
std::uint64_t combined_version(std::span<const Variable> gradients) {
  std::uint64_t stamp = 0;
  for (const Variable& gradient : gradients) {
    if (!gradient.defined()) continue;
    const Storage& storage = value_of(gradient).tensor.storage();
    stamp += storage.version() + reinterpret_cast<std::uintptr_t>(&storage);
  }
  return stamp;
}

[[noreturn]] void refuse_change(const char* culprit, const Node& node) {
  fail(
      "backward: {} {} changed its gradient in place or took a mutable span of it, but others may "
      "share that gradient; return a new one instead",
      culprit, node.name);
}

/// `Module::to` changes a leaf under the graphs that were recorded before.
void check_unconverted(const Node& node, const Signature& then, const Signature& now) {
  if (then.dtype == now.dtype && then.device == now.device) return;
  fail("backward: an input of {} was {} on {}, but has since become {} on {}; run forward again",
       node.name, then.dtype, then.device, now.dtype, now.device);
}

/// Calls the hooks on one gradient, each on what the one before it left.
void run_hooks(const Node& node, int output, Variable& gradient) {
  for (const Hooks::Function& hook : node.hooks()->functions(output)) {
    const std::uint64_t stamp = combined_version({&gradient, 1});
    Variable replacement = hook(gradient);
    if (combined_version({&gradient, 1}) != stamp) refuse_change("a hook on the result of", node);
    if (!replacement.defined()) continue;
    // A sparse leaf's pattern may have changed since its node was made, so the gradient's counts.
    Signature signature = value_of(gradient).signature();
    if (!node.outputs[output].pattern) signature.pattern = {};
    if (replacement.shape() != signature.shape) {
      fail("backward: a hook replaced a gradient of shape {} by one of shape {}", signature.shape,
           replacement.shape());
    }
    gradient = conform(std::move(replacement), signature, "a hook");
  }
}

/// One backward pass, in reverse topological order.
class Pass {
 public:
  Pass(const char* operation, std::span<const Variable> outputs,
       std::span<const Variable> gradients, const BackwardOptions& options)
      : recording_(options.create_graph),
        retain_(options.retain_graph.value_or(options.create_graph)),
        roots_(edges_of(operation, "output", outputs)),
        graph_(roots_),
        order_(graph_.newest_first()),
        tasks_(graph_.size()) {
    if (!gradients.empty() && gradients.size() != outputs.size()) {
      fail("{}: got {} upstream gradients for {} outputs", operation, gradients.size(),
           outputs.size());
    }
    std::size_t slots = 0;
    for (Index index = 0; index < graph_.size(); ++index) {
      tasks_[index].first_slot = std::exchange(slots, slots + graph_.node(index).outputs.size());
    }
    slots_.resize(slots);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Variable start =
          starting_gradient(operation, outputs[i], gradients.empty() ? Variable() : gradients[i]);
      slots_of(graph_.find(roots_[i].node.get()))[roots_[i].output].add(
          conform(start, value_of(outputs[i]).signature(), "the caller"));
    }
  }

  /// Runs every node, and adds to the gradient of each leaf as soon as its last use is past.
  void accumulate_into_leaves() {
    for (Index index = 0; index < graph_.size(); ++index) {
      tasks_[index].wanted = true;
      if (const Hooks* hooks = graph_.node(index).hooks()) {
        for (const Hooks::Function& hook : hooks->functions(Hooks::before_backward)) hook({});
      }
      for (const Index source : graph_.sources(index)) {
        if (source != Graph::none) ++tasks_[source].uses_left;
      }
    }
    for (const Index index : order_) {
      store_gradients(index);
      if (!graph_.node(index).is_leaf()) propagate(index);
      for (const Index source : graph_.sources(index)) {
        if (source != Graph::none && --tasks_[source].uses_left == 0 &&
            graph_.node(source).is_leaf())
          store_gradients(source);
      }
    }
  }

  /// Runs only the nodes that lead to the targets, and returns the gradients that reach those.
  Variables collect(std::span<const Edge> targets) {
    for (const Edge& target : targets) {
      if (const Index index = graph_.find(target.node.get()); index != Graph::none)
        tasks_[index].is_target = true;
    }
    std::for_each(order_.rbegin(), order_.rend(), [&](Index index) {
      tasks_[index].wanted = tasks_[index].is_target || leads_on(index);
    });
    for (const Index index : order_) {
      if (!tasks_[index].wanted) continue;
      call_hooks(index);
      if (leads_on(index)) propagate(index);
    }
    return take_gradients(targets);
  }

 private:
  struct Task {
    std::size_t first_slot = 0;
    std::size_t uses_left = 0;
    bool wanted = false;
    bool is_target = false;
  };

  /// The gradients that have reached a node so far, one per result.
  std::span<GradientSum> slots_of(Index index) {
    return std::span(slots_).subspan(tasks_[index].first_slot, graph_.node(index).outputs.size());
  }

  Variables take_gradients(std::span<const Edge> targets) {
    Variables found;
    for (const Edge& target : targets) {
      const Index index = graph_.find(target.node.get());
      found.push_back(index == Graph::none ? Variable() : slots_of(index)[target.output].total());
    }
    slots_.clear();
    for (Variable& gradient : found) {
      if (gradient.defined()) gradient = unshared(std::move(gradient));
    }
    return found;
  }

  [[nodiscard]] bool is_wanted(Index index) const {
    return index != Graph::none && tasks_[index].wanted;
  }

  [[nodiscard]] bool leads_on(Index index) const {
    return graph_.node(index).hides_inputs() ||
           std::ranges::any_of(graph_.sources(index),
                               [this](Index source) { return is_wanted(source); });
  }

  void call_hooks(Index index) {
    const Node& node = graph_.node(index);
    if (node.hooks() == nullptr) return;
    int output = 0;
    for (GradientSum& gradient : slots_of(index)) {
      // Other kinds of hook must leave a deferred gradient unbuilt.
      if (!gradient.empty() && !node.hooks()->functions(output).empty())
        run_hooks(node, output, gradient.total());
      ++output;
    }
  }

  /// Stores a node's complete gradients wherever they are retained.
  void store_gradients(Index index) {
    Node& node = graph_.node(index);
    const std::span<GradientSum> gradients = slots_of(index);
    call_hooks(index);
    if (node.is_leaf()) {
      if (!gradients[0].empty()) static_cast<Leaf&>(node).accumulate(std::move(gradients[0]));
      return;
    }
    for (std::size_t output = 0; node.hooks() != nullptr && output < gradients.size(); ++output) {
      if (gradients[output].empty()) continue;
      for (const Ref<Node>& retainer : node.hooks()->retainers(static_cast<int>(output))) {
        static_cast<Leaf&>(*retainer).accumulate(GradientSum(gradients[output].total()));
      }
    }
  }

  /// Turns a node's gradients into those of its inputs.
  void propagate(Index index) {
    Node& node = graph_.node(index);
    if (std::ranges::all_of(slots_of(index), &GradientSum::empty)) return;
    const ProfileScope<Activity::backward> profiled(node.name);
    // A NaN inside a rule is the fault of the rule's operation, and only if it comes out.
    const bool detects_anomaly = anomaly_enabled;
    const DetectAnomaly unchecked(false);
    if (!propagate_as_patches(index)) propagate_by_rules(index);

    const std::span<const Index> sources = graph_.sources(index);
    for (std::size_t i = 0; detects_anomaly && i < sources.size(); ++i) {
      const auto& [edge, signature] = node.inputs[i];
      if (is_wanted(sources[i]) && holds_nan(slots_of(sources[i])[edge.output].total())) {
        fail("anomaly: the gradient that {} gives its input of shape {} holds a NaN", node.name,
             signature.shape);
      }
    }
  }

  Variable take_upstream(Index index, std::size_t output) {
    Variable& gradient = slots_of(index)[output].total();
    return tasks_[index].is_target ? gradient : std::move(gradient);
  }

  /// Where the gradient of a node's input adds up.
  GradientSum& slot_of_input(Index index, std::size_t input) {
    const Node& node = graph_.node(index);
    const auto& [edge, signature] = node.inputs[input];
    check_unconverted(node, signature, edge.node->outputs[edge.output]);
    return slots_of(graph_.sources(index)[input])[edge.output];
  }

  /// Passes a view's gradient on without the zeros around it. Returns whether the node is done.
  bool propagate_as_patches(Index index) {
    const Node& node = graph_.node(index);
    const auto* rule = static_cast<const ViewRule*>(node.view_rule());
    if (rule == nullptr) return false;
    GradientSum& arrived = slots_of(index)[0];
    const bool is_patchy = arrived.has_only_patches() && !tasks_[index].is_target;
    const bool is_sparse = !is_grad_enabled() && !tasks_[index].is_target && arrived.keep_sparse();
    if (rule->rearranges && !is_patchy && !is_sparse) return false;
    const ViewRegion region = rule->region(node.inputs[0].signature.shape);
    GradientSum& viewed = slot_of_input(index, 0);
    if (is_patchy && arrived.move_patches(region, viewed)) return true;
    if (rule->rearranges && !is_sparse) return false;
    const Variable gradient = take_upstream(index, 0);
    viewed.add(GradientSum::Patch{region, is_sparse ? gradient : densify(gradient)});
    return true;
  }

  void propagate_by_rules(Index index) {
    Node& node = graph_.node(index);
    upstream_.resize(node.outputs.size());
    for (std::size_t output = 0; output < upstream_.size(); ++output) {
      upstream_[output] = take_upstream(index, output);
      if (!upstream_[output].defined() && is_floating(node.outputs[output].dtype))
        upstream_[output] = zeros_for(node.outputs[output]);
    }

    const std::span<const Index> sources = graph_.sources(index);
    wanted_.resize(sources.size());
    std::ranges::transform(sources, wanted_.begin(),
                           [this](Index source) { return is_wanted(source); });
    results_.resize(sources.size());
    as_dense_.assign(sources.size(), 0);
    apply_rules(node);
    upstream_.clear();

    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (wanted_[i] == 0 || !results_[i].defined()) continue;
      GradientSum& slot = slot_of_input(index, i);
      slot.add(conform(std::move(results_[i]), node.inputs[i].signature, node.name),
               as_dense_[i] != 0);
    }
    for (auto& [result, gradient] : deferred_.entries) {
      const auto i = static_cast<std::size_t>(result - results_.data());
      if (wanted_[i] != 0) slot_of_input(index, i).add(std::move(gradient), as_dense_[i] != 0);
    }
    deferred_.entries.clear();
    results_.clear();
  }

  void apply_rules(Node& node) {
    const Ref<Rule> rules = node.rules_for_backward(retain_);
    for (const bool takes_sparse : {true, false}) {
      for (const Rule* rule = rules.get(); rule != nullptr; rule = rule->next.get()) {
        const auto wanted = std::span(wanted_).subspan(rule->first_input, rule->input_count);
        if (rule->takes_sparse != takes_sparse || std::ranges::count(wanted, 1) == 0) continue;
        if (rule->once_differentiable && is_grad_enabled()) {
          fail("backward: {} is once-differentiable, so create_graph cannot pass through it",
               node.name);
        }
        if (!takes_sparse) densify_upstream(node);
        const std::uint64_t stamp = combined_version(upstream_);
        rule->apply({node, upstream_, wanted,
                     std::span(results_).subspan(rule->first_input, rule->input_count), deferred_});
        if (combined_version(upstream_) != stamp) refuse_change("the rule of", node);
        if (rule->gives_dense)
          std::ranges::fill(std::span(as_dense_).subspan(rule->first_input, rule->input_count), 1);
      }
    }
  }

  void densify_upstream(const Node& node) {
    for (std::size_t output = 0; output < upstream_.size(); ++output) {
      Variable& gradient = upstream_[output];
      if (gradient.defined() && gradient.is_sparse() && !node.outputs[output].pattern)
        gradient = densify(gradient);
    }
  }

  EnableGrad recording_;
  NoAutocast as_recorded_;  ///< rules get the dtypes that forward chose
  bool retain_;
  SmallBlockVector<Edge> roots_;
  Graph graph_;
  SmallBlockVector<Index> order_;
  SmallBlockVector<Task> tasks_;
  SmallBlockVector<GradientSum> slots_;

  // Of the current node; members only so that their memory is reused.
  SmallBlockVector<Variable> upstream_;
  SmallBlockVector<std::uint8_t> wanted_;
  SmallBlockVector<Variable> results_;
  DeferredResults deferred_;
  SmallBlockVector<std::uint8_t> as_dense_;
};

}  // namespace

void run_backward(std::span<const Variable> outputs, std::span<const Variable> gradients,
                  const BackwardOptions& options) {
  PassScope scope;
  Pass("backward", outputs, gradients, options).accumulate_into_leaves();
  scope.finish();
}

}  // namespace detail

void backward(const Variables& outputs, const Variables& gradients,
              const BackwardOptions& options) {
  detail::run_backward(outputs, gradients, options);
}

Variables grad(const Variables& outputs, const Variables& inputs, const GradOptions& options) {
  const auto targets = detail::edges_of("grad", "input", inputs);
  Variables gradients = detail::Pass("grad", outputs, options.grad_outputs,
                                     {options.retain_graph, options.create_graph})
                            .collect(targets);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined() || (options.allow_unused && !options.materialize_grads)) continue;
    if (!options.materialize_grads) {
      fail(
          "grad: the outputs do not depend on input {}, of shape {}; give {{.allow_unused = true}} "
          "if that is expected",
          i, inputs[i].shape());
    }
    gradients[i] = detail::zeros_for(detail::value_of(inputs[i]).signature());
  }
  return gradients;
}

}  // namespace ember
