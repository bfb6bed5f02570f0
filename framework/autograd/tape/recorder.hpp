#pragma once

// The machinery behind `record` and `wrt`.

#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/operand.hpp"
#include "framework/autograd/tape/saved.hpp"

namespace ember::detail {

struct ResultPlaceholder {
  int output = 0;
  /// For an operation with several results.
  [[nodiscard]] constexpr ResultPlaceholder operator[](int which) const { return {which}; }
};

struct WantedPlaceholder {};

/// Whether a result may share its storage with an input. Where it may not and does, it is copied,
/// since a write to one would otherwise change the other behind the tape's back.
enum class Aliasing : bool { copy, allow };

/// Builds the node of one operation.
class Recorder {
 public:
  Recorder(std::string_view name, std::span<Variable> results, Aliasing aliasing,
           std::size_t input_count);

  /// Applies the Aliasing to one input.
  void separate_from(const Variable& input);
  void add_rule(Ref<Rule> rule, std::span<const Variable> inputs);
  /// Puts the results on the tape.
  void finish();

  // What a rule keeps of each kind of argument; `restored` below unpacks it.
  [[nodiscard]] Saved keep(const Variable& variable);
  [[nodiscard]] Saved keep(ResultPlaceholder result);
  [[nodiscard]] std::vector<Saved> keep(const Variables& variables);
  [[nodiscard]] std::pair<Saved, Scalar> keep(const Operand& operand);
  template <class T>
    requires(!std::is_base_of_v<Operand, T>)
  [[nodiscard]] T keep(const T& plain) {
    saves_values_ = saves_values_ || !std::is_trivially_copyable_v<T>;
    return plain;
  }

 private:
  Ref<Node> node_;
  Ref<Rule> rules_;
  std::span<Variable> results_;
  Aliasing aliasing_;
  bool saves_values_ = false;
};

/// A saved Operand, alive for the call of a rule.
struct RestoredOperand {
  Variable variable;
  Scalar number;
  operator Operand() const { return variable.defined() ? Operand(variable) : Operand(number); }
  operator const Variable&() const { return variable; }
};

[[nodiscard]] inline Variable restored(const Saved& saved, const RuleCall& call) {
  return saved.restore(call.node);
}
[[nodiscard]] Variables restored(const std::vector<Saved>& saved, const RuleCall& call);
[[nodiscard]] inline RestoredOperand restored(const std::pair<Saved, Scalar>& saved,
                                              const RuleCall& call) {
  return {saved.first.restore(call.node), saved.second};
}
[[nodiscard]] std::vector<bool> restored(WantedPlaceholder wanted, const RuleCall& call);
template <class T>
[[nodiscard]] const T& restored(const T& plain, const RuleCall& /*call*/) {
  return plain;  // NOLINT(bugprone-return-const-ref-from-parameter): the rule holds it
}

/// The upstream gradient as a rule takes it: one Variable, or one per result.
template <class Gradient>
[[nodiscard]] decltype(auto) upstream(const RuleCall& call) {
  if constexpr (std::is_same_v<Gradient, Variable>) {
    return call.gradients[0];
  } else {
    return Variables(call.gradients.begin(), call.gradients.end());
  }
}

/// Hands what a rule returned to the engine.
void set_rule_results(const RuleCall& call, Variable gradient);
void set_rule_results(const RuleCall& call, Variables gradients);

template <class Function>
struct RuleOf final : Rule {
  template <class Make>
  explicit RuleOf(const Make& make) : function(make()) {}
  void apply(const RuleCall& call) const override { function(call); }
  Function function;
};

/// What `wrt` returns: some inputs, and a way to make their rule should one of them need it.
template <class Bind>
class [[nodiscard]] Derivative {
 public:
  Derivative(std::span<const Variable> inputs, Bind bind) : inputs_(inputs), bind_(bind) {}
  Derivative(const Operand& input, Bind bind) : operand_(&input), bind_(bind) {}

  /// The rule accepts a sparse gradient of a dense result, which is otherwise made dense for it.
  Derivative takes_sparse() && {
    takes_sparse_ = true;
    return *this;
  }
  /// The rule is not written in differentiable operations, so `create_graph` throws on reaching it.
  Derivative once_differentiable() && {
    once_differentiable_ = true;
    return *this;
  }

  /// A sparse gradient from the rule stands for a dense one. Many of them then cost what they
  /// store, and only their sum the whole input.
  Derivative gives_dense(bool gives = true) && {
    gives_dense_ = gives;
    return *this;
  }

  [[nodiscard]] std::span<const Variable> inputs() const {
    return operand_ != nullptr ? std::span(&operand_->variable(), 1) : inputs_;
  }

  [[nodiscard]] bool is_wanted() const {
    for (const Variable& input : inputs()) {
      if (input.defined() && input.requires_grad()) return true;
    }
    return false;
  }

  template <class Gradient>
  void add_to(Recorder& recorder) const {
    for (const Variable& input : inputs()) recorder.separate_from(input);
    if (!is_wanted()) return;
    const auto make = [&] { return bind_(recorder, std::type_identity<Gradient>()); };
    Ref<Rule> rule = make_ref<RuleOf<decltype(make())>>(make);
    rule->takes_sparse = takes_sparse_;
    rule->once_differentiable = once_differentiable_;
    rule->gives_dense = gives_dense_;
    recorder.add_rule(std::move(rule), inputs());
  }

 private:
  std::span<const Variable> inputs_;
  const Operand* operand_ = nullptr;  // read late: the kernel may yet take its buffer
  Bind bind_;
  bool takes_sparse_ = false;
  bool once_differentiable_ = false;
  bool gives_dense_ = false;
};

template <class Function, class... Kept>
[[nodiscard]] auto binder(const Function& function, const Kept&... arguments) {
  static_assert(std::is_trivially_destructible_v<std::decay_t<Function>>,
                "a rule must not capture a Variable or anything else that owns memory: pass it "
                "after the rule, so that it is saved");
  return
      [&function, &arguments...]<class Gradient>(Recorder& recorder, std::type_identity<Gradient>) {
        (void)recorder;
        return [rule = std::decay_t<Function>(function),
                ... kept = recorder.keep(arguments)](const RuleCall& call) {
          set_rule_results(call, rule(upstream<Gradient>(call), restored(kept, call)...));
        };
      };
}

/// In anomaly mode, throws if a result holds a NaN.
void check_results(std::string_view name, std::span<const Variable> results);

template <class Gradient, class... Derivatives>
void record_results(std::string_view name, std::span<Variable> results, Aliasing aliasing,
                    const Derivatives&... derivatives) {
  // A view computes nothing, and may show elements that are yet to be written.
  if (anomaly_enabled && aliasing == Aliasing::copy) check_results(name, results);
  if (!is_grad_enabled() || !(derivatives.is_wanted() || ...)) return;
  Recorder recorder(name, results, aliasing, (derivatives.inputs().size() + ... + 0));
  (derivatives.template add_to<Gradient>(recorder), ...);
  recorder.finish();
}

/// Makes `view` share in-place updates with the Variable whose storage it views.
void link_to_base(const Variable& view, const Variable& viewed);

/// As `record`, for a result that is a view of `viewed`.
template <class... Derivatives>
[[nodiscard]] Variable record_view(std::string_view name, const Variable& viewed,
                                   const Layout& layout, const Derivatives&... derivatives) {
  Variable view(value_of(viewed).tensor.view(layout));
  record_results<Variable>(name, {&view, 1}, Aliasing::allow, derivatives...);
  link_to_base(view, viewed);
  return view;
}

}  // namespace ember::detail
