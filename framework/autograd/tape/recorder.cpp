#include "framework/autograd/tape/recorder.hpp"

#include <algorithm>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/deferred_results.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

bool is_same_value(const Value& a, const Value& b) {
  return a.tensor.shares_storage(b.tensor) && a.pattern == b.pattern &&
         a.tensor.is_same_view(b.tensor);
}

void check_count(const RuleCall& call, std::size_t returned) {
  if (returned != call.results.size()) {
    fail("backward: the rule of {} returned {} gradients for {} inputs", call.node.name, returned,
         call.results.size());
  }
}

}  // namespace

Recorder::Recorder(std::string_view name, std::span<Variable> results, Aliasing aliasing,
                   std::size_t input_count)
    : node_(make_ref<Node>(name)), results_(results), aliasing_(aliasing) {
  node_->inputs.reserve(input_count);
  node_->outputs.reserve(results.size());
  for (Variable& result : results) {
    if (!result.defined()) fail("record: a result of {} is an undefined Variable", name);
    const State& state = result.state();
    if (state.owners() > 1 || state.edge.node || state.leaf || state.base) result = result.detach();
    const Value& value = value_of(result);
    const bool repeated = aliasing == Aliasing::copy &&
                          std::any_of(results.data(), &result, [&](const Variable& earlier) {
                            return value_of(earlier).tensor.shares_storage(value.tensor);
                          });
    if (repeated) result = Variable(value.with(copied(value.tensor)));
    node_->outputs.push_back(value_of(result).signature());
  }
}

void Recorder::separate_from(const Variable& input) {
  if (!input.defined() || aliasing_ == Aliasing::allow) return;
  for (Variable& result : results_) {
    const Value& value = value_of(result);
    if (value.tensor.shares_storage(value_of(input).tensor))
      result = Variable(value.with(copied(value.tensor)));
  }
}

void Recorder::add_rule(Ref<Rule> rule, std::span<const Variable> inputs) {
  rule->first_input = node_->inputs.size();
  rule->input_count = inputs.size();
  for (const Variable& input : inputs) {
    if (input.defined()) {
      node_->inputs.push_back({input.state().current_edge(), value_of(input).signature()});
    } else {
      node_->inputs.emplace_back();
    }
  }
  rule->next = std::move(rules_);
  rules_ = std::move(rule);
}

void Recorder::finish() {
  node_->seal(std::move(rules_), saves_values_);
  for (std::size_t output = 0; output < results_.size(); ++output) {
    if (is_floating(results_[output].dtype()))
      results_[output].state().edge = {node_, static_cast<int>(output)};
  }
}

Saved Recorder::keep(const Variable& variable) {
  if (!variable.defined()) return {};
  saves_values_ = true;
  // The caller's handle to a result is off the tape. Saved as it is, it would be a constant to
  // higher derivatives.
  for (std::size_t output = 0; output < results_.size(); ++output) {
    if (is_same_value(value_of(variable), value_of(results_[output])) && !variable.requires_grad())
      return {results_[output], static_cast<int>(output)};
  }
  return Saved(variable);
}

Saved Recorder::keep(ResultPlaceholder result) {
  if (static_cast<std::size_t>(result.output) >= results_.size()) {
    fail("record: {} saves result {}, but has {}", node_->name, result.output, results_.size());
  }
  saves_values_ = true;
  return {results_[result.output], result.output};
}

std::vector<Saved> Recorder::keep(const Variables& variables) {
  std::vector<Saved> saved;
  saved.reserve(variables.size());
  for (const Variable& variable : variables) saved.push_back(keep(variable));
  return saved;
}

std::pair<Saved, Scalar> Recorder::keep(const Operand& operand) {
  return {keep(operand.variable()), operand.number()};
}

Variables restored(const std::vector<Saved>& saved, const RuleCall& call) {
  Variables variables;
  variables.reserve(saved.size());
  for (const Saved& one : saved) variables.push_back(one.restore(call.node));
  return variables;
}

std::vector<bool> restored(WantedPlaceholder /*wanted*/, const RuleCall& call) {
  return {call.wanted.begin(), call.wanted.end()};
}

void set_rule_results(const RuleCall& call, Variable gradient) {
  check_count(call, 1);
  call.results[0] = std::move(gradient);
}

void set_rule_results(const RuleCall& call, Variables gradients) {
  check_count(call, gradients.size());
  std::ranges::move(gradients, call.results.begin());
}

void set_rule_results(const RuleCall& call, std::vector<TableGradient> gradients) {
  check_count(call, gradients.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (auto* deferred = std::get_if<DeferredGradient>(&gradients[i])) {
      call.deferred.entries.push_back({&call.results[i], std::move(*deferred)});
    } else {
      call.results[i] = std::get<Variable>(std::move(gradients[i]));
    }
  }
}

void check_results(std::string_view name, std::span<const Variable> results) {
  for (const Variable& result : results) {
    if (holds_nan(result))
      fail("anomaly: the result of {}, of shape {}, holds a NaN", name, result.shape());
  }
}

void link_to_base(const Variable& view, const Variable& viewed) {
  State& source = viewed.state();
  State& state = view.state();
  state.base = source.base ? source.base : Ref<State>::share(&source);
  state.base_epoch = state.base->epoch;
  state.follows_base = is_grad_enabled() && (!source.base || source.follows_base);
}

}  // namespace ember::detail
