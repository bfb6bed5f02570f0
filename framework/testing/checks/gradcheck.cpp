#include "framework/testing/gradcheck.hpp"

#include <cmath>
#include <ostream>

#include "framework/autograd/engine.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/creation.hpp"
#include "framework/testing/checks/jacobian_check.hpp"

namespace ember {

using namespace detail;

namespace {

using Outcome = GradcheckReport::Outcome;

Subject subject_of(const VariablesFunction& function, const nn::Module& module,
                   const Variables& inputs) {
  Subject subject{function, {}, module.named_parameters(), module.buffers()};
  for (auto& [name, parameter] : subject.parameters) name.insert(0, "parameter ");
  for (const Variable& input : inputs)
    subject.inputs.emplace_back(fmt::format("input {}", subject.inputs.size()), input);
  return subject;
}

bool varies(const Variable& x) { return x.defined() && x.requires_grad(); }

/// The inputs, then the parameters, that require a gradient.
NamedVariables varying(const Subject& subject) {
  NamedVariables found = subject.inputs;
  found.insert(found.end(), subject.parameters.begin(), subject.parameters.end());
  std::erase_if(found, [](const auto& named) { return !varies(named.second); });
  return found;
}

/// The gradients of `subject`, as a function of its inputs and of one upstream gradient per output.
Subject gradients_of(const Subject& subject, std::uint64_t seed) {
  Subject derived = subject;
  for (const auto& [name, variable] : varying(subject))
    derived.output_names.push_back("the gradient of " + name);

  Generator generator(~seed);  // apart from the numbers of the projections
  Probe probe(subject);
  std::size_t number = 0;
  const Probe::Call call = probe.call(probe.point());
  for (const Variable& output : call.outputs) {
    derived.inputs.emplace_back(
        fmt::format("the upstream gradient of output {}", number++),
        varies(output) ? from_values(random_weights(output.numel(), generator), output.shape(),
                                     {.device = output.device(), .requires_grad = true})
                       : Variable());
  }

  derived.function = [&subject](const Variables& all) {
    const Variables inputs(all.begin(), all.begin() + std::ssize(subject.inputs));
    Variables targets = inputs;
    for (const auto& [name, parameter] : subject.parameters) targets.push_back(parameter);
    std::erase_if(targets, std::not_fn(varies));

    Variables outputs;
    GradOptions options{.create_graph = true, .materialize_grads = true};
    std::size_t next = inputs.size();
    for (const Variable& output : subject.function(inputs)) {
      if (const Variable& upstream = all.at(next++); upstream.defined()) {
        outputs.push_back(densify(output));
        options.grad_outputs.push_back(upstream);
      }
    }
    return grad(outputs, targets, options);
  };
  return derived;
}

void validate(const char* operation, const GradcheckOptions& options) {
  if (!std::isfinite(options.eps) || options.eps < 1e-12)
    fail("{}: eps must be finite and at least 1e-12, but is {}", operation, options.eps);
  for (const double tolerance : {options.atol, options.rtol, options.nondet_tol}) {
    if (!std::isfinite(tolerance) || tolerance < 0)
      fail("{}: a tolerance must be finite and not negative, but is {}", operation, tolerance);
  }
}

GradcheckReport check(const Subject& subject, const GradcheckOptions& options, Order order) {
  for (const auto& [name, variable] : varying(subject)) {
    if (variable.dtype() == DType::float64) continue;
    return {Outcome::inconclusive,
            fmt::format("{} is {}, whose rounding would swamp the differences; convert it with "
                        "to(DType::float64)",
                        name, to_string(variable.dtype()))};
  }
  if (order == Order::first) return check_jacobian(subject, options, order);
  if (GradcheckReport report = check_recorded_backward(subject, options); !report) return report;
  return check_jacobian(gradients_of(subject, options.seed), options, order);
}

GradcheckReport run(const Subject& subject, const GradcheckOptions& options, Order order) {
  const char* operation = order == Order::first ? "gradcheck" : "gradgradcheck";
  validate(operation, options);
  GradcheckReport report = check(subject, options, order);
  const char* verdict = report.passed()                    ? "passed"
                        : report.outcome == Outcome::wrong ? "failed"
                                                           : "could not compare";
  report.message = fmt::format("{} {}: {}", operation, verdict, report.message);
  return report;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const GradcheckReport& report) {
  return stream << report.message;
}

GradcheckReport gradcheck(const VariablesFunction& function, const Variables& inputs,
                          const GradcheckOptions& options) {
  return gradcheck(function, nn::Module(), inputs, options);
}

GradcheckReport gradcheck(const VariablesFunction& function, const nn::Module& module,
                          const Variables& inputs, const GradcheckOptions& options) {
  return run(subject_of(function, module, inputs), options, Order::first);
}

GradcheckReport gradgradcheck(const VariablesFunction& function, const Variables& inputs,
                              const GradcheckOptions& options) {
  return gradgradcheck(function, nn::Module(), inputs, options);
}

GradcheckReport gradgradcheck(const VariablesFunction& function, const nn::Module& module,
                              const Variables& inputs, const GradcheckOptions& options) {
  return run(subject_of(function, module, inputs), options, Order::second);
}

}  // namespace ember
