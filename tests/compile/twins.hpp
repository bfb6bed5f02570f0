#pragma once

// Runs one script twice from one seed, eagerly and compiled, and compares all that it notes.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

namespace ember::test {

inline constexpr CloseOptions bit_for_bit{.rtol = 0, .atol = 0, .equal_nan = true};

using StepFunction = std::function<Variables(const Variables&)>;

class Twin {
 public:
  explicit Twin(bool compiles) : compiles_(compiles) {}

  /// The function or its compiled form. Either notes its results.
  template <class Function>
  [[nodiscard]] StepFunction step(Function function, const CompileOptions& options = {}) {
    StepFunction inner = [function](const Variables& in) { return Variables{function(in)}; };
    if (compiles_) inner = compiled_.emplace_back(compile(inner, options));
    return [this, inner](const Variables& in) {
      Variables results = inner(in);
      for (const Variable& result : results) note(result);
      return results;
    };
  }

  void note(const Variable& x) {
    noted_.push_back(x.defined() ? x.detach().clone() : zeros({0}));
    facts_.push_back(x.defined() && x.requires_grad() ? 1 : 0);
  }
  /// The values, versions and gradients of its parameters and buffers.
  void note(const nn::Module& module) {
    for (const Variables& members : {module.parameters(), module.buffers()}) {
      for (const Variable& member : members) {
        note(member);
        note(member.grad());
        facts_.push_back(detail::value_of(member).tensor.storage().version());
      }
    }
  }

  /// What its last compiled function prints, or nothing in the eager run.
  [[nodiscard]] std::string listing() const {
    return compiled_.empty() ? "" : to_string(compiled_.back());
  }

  /// Returns the counts of the compiled functions together. None may warn.
  static CompileStats check(const std::function<void(Twin&)>& script) {
    const Warnings warnings;
    Twin eager = run(false, script);
    Twin compiled = run(true, script);
    REQUIRE(eager.noted_.size() == compiled.noted_.size());
    for (std::size_t i = 0; i < eager.noted_.size(); ++i) {
      INFO("note ", i, " of ", eager.noted_.size());
      REQUIRE(check_close(compiled.noted_[i], eager.noted_[i], bit_for_bit));
    }
    CHECK(eager.facts_ == compiled.facts_);
    CompileStats total;
    for (const auto& function : compiled.compiled_) {
      INFO(function);
      CHECK(warnings.count() == 0);
      total.captures += function.stats().captures;
      total.replays += function.stats().replays;
      total.eager_calls += function.stats().eager_calls;
    }
    return total;
  }

 private:
  static Twin run(bool compiles, const std::function<void(Twin&)>& script) {
    manual_seed(0);
    Twin twin(compiles);
    script(twin);
    twin.facts_.push_back(default_generator().state().draws);
    return twin;
  }

  bool compiles_;
  std::vector<Compiled<Variables>> compiled_;
  Variables noted_;
  std::vector<std::uint64_t> facts_;
};

/// A classifier with dropout and running statistics, and its usual step.
struct Classifier : nn::Module {
  nn::Linear& hidden = child("hidden", nn::Linear(6, 16));
  nn::BatchNorm1d& norm = child("norm", nn::BatchNorm1d(16));
  nn::Dropout& drop = child("drop", nn::Dropout(0.25));
  nn::Linear& head = child("head", nn::Linear(16, 3));

  Variable operator()(const Variable& x) const { return head(drop(relu(norm(hidden(x))))); }

  static Variables batch(std::int64_t size = 8) {
    return {randn({size, 6}), randint(0, 3, {size})};
  }

  auto step_with(optim::Optimizer& optimizer) const {
    return [this, &optimizer](const Variables& in) {
      optimizer.zero_grad();
      const Variable loss = cross_entropy((*this)(in[0]), in[1]);
      loss.backward();
      optimizer.step();
      return loss;
    };
  }
};

}  // namespace ember::test
