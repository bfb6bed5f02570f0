// Random programs of operations, views and updates in place, against finite differences.

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <array>
#include <cmath>
#include <sstream>
#include <unordered_map>

#include "framework/core/tensor/layout.hpp"
#include "framework/ops/math.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

/// An action and three choices. They are taken modulo what there is, so any list is a program.
using Step = std::array<std::uint8_t, 4>;
using Program = std::vector<Step>;

constexpr std::int64_t input_size = 9;

/// Fixed numbers below 1 in size that differ by position, so that no permutation hides.
Variable weights(const Shape& shape, double phase) {
  return sin(1.7 * arange(shape.numel(), doubles) + phase).reshape(shape);
}

Variable view_of(V x, int kind, int choice) {
  if (x.dim() == 0) return x.unsqueeze(0);
  const int dim = choice % x.dim();
  switch (kind) {
    case 0: return x.select(dim, choice / 4 % x.size(dim));
    case 1: return x.slice(dim, choice / 4 % x.size(dim), {}, 1 + choice / 64 % 2);
    case 2: return x.narrow(dim, 0, 1 + choice / 4 % x.size(dim));
    case 3: return x.transpose(dim, -1);
    case 4: return x.reshape({-1, x.size(dim)});
    case 5: return x.squeeze();
    default:
      return x.dim() > 2 ? x.flatten()
                         : x.unsqueeze(dim).expand(detail::join({2}, x.unsqueeze(dim).shape()));
  }
}

Variable computed(V a, V b, int kind) {
  switch (kind) {
    case 0: return a - b;
    case 1: return a * b;
    case 2: return sin(a + b) + 0.5;
    case 3: return a.tanh();
    case 4: return a.dim() == 2 ? a.clone().matmul(a.t().clone()) / 3 : a.clone();
    default: return a.dim() == 0 ? -a : a.mean(-1);
  }
}

void update(V target, V source, int kind) {
  switch (kind) {
    case 0: target += source; break;
    case 1: target -= source; break;
    case 2: target *= source; break;
    case 3: target *= source.clone(); break;
    case 4: target /= 2 + cos(source.clone()); break;
    case 5: target.copy_(source); break;
    default: target.fill_(0.5);
  }
}

/// Runs a program. Every Variable that it ever made counts in the loss, as it is at the end.
class Run {
 public:
  /// With `keeps_small`, it gives up on a program whose numbers grow.
  Run(const Program& program, V input, bool keeps_small = true)
      : keeps_small_(keeps_small),
        made_{input.slice(0, 0, 6).view({2, 3}).clone(), input.slice(0, 6).clone(),
              weights({3, 3}, 1), weights({4, 6}, 2).slice(0, 1).slice(1, 1, 6, 3).t().detach()} {
    for (const Step& step : program) take(step);
  }

  [[nodiscard]] Variable loss() const {
    Variable total = zeros({}, doubles);
    double phase = 0;
    for (V x : made_) total += (weights(x.shape(), ++phase) * sin(x)).sum();
    return total;
  }

 private:
  void take(const Step& step) {
    const auto [action, first, second, third] = step;
    const Variable x = made_[first % made_.size()];
    if (action % 8 < 3) {
      made_.push_back(view_of(x, action / 8 % 7, third));
    } else if (action % 8 < 4) {
      made_.push_back(computed(x, fitting(x, second), action / 8 % 6));
    } else if (!detail::value_of(x).tensor.layout().overlaps_itself()) {
      update(x, fitting(x, second), action / 8 % 7);
      if (!keeps_small_) return;
      // Repeated squaring soon makes the loss too steep for finite differences.
      for (const double element : numbers(x)) RC_PRE(std::abs(element) < 10);
    }
  }

  /// One of the Variables that broadcast to `x`, which is among them.
  [[nodiscard]] Variable fitting(V x, std::size_t choice) const {
    Variables found;
    for (V other : made_) {
      if (detail::broadcasts_to(other.shape(), x.shape())) found.push_back(other);
    }
    return found[choice % found.size()];
  }

  bool keeps_small_;
  Variables made_;
};

/// Zero where a program has overwritten all that came from the input.
Variable gradient_of(V output, V input, bool create_graph) {
  return grad(output + 0 * (input * input).sum(), {input}, {.create_graph = create_graph})[0];
}

/// The derivative of `f` at `point` along `direction`, with an error of the fourth order.
template <class Function>
Numbers difference(const Function& f, V point, V direction) {
  constexpr double step = 1e-5;
  const auto across = [&](double h) { return f(point + h * direction) - f(point - h * direction); };
  return numbers((8 * across(step) - across(2 * step)) / (12 * step));
}

void require_close(const Numbers& analytic, const Numbers& numeric) {
  for (std::size_t i = 0; i < analytic.size(); ++i) {
    RC_ASSERT(std::abs(analytic[i] - numeric[i]) <= 1e-6 * (1 + std::abs(numeric[i])));
  }
}

void check_derivatives(const Program& program) {
  const Variable point = weights({input_size}, 0.3);
  const auto value = [&](V at) { return Run(program, at).loss(); };
  const auto gradient = [&](V at) { return gradient_of(value(at.requires_grad_()), at, false); };

  const Variable input = point.clone().requires_grad_();
  const Variable first = gradient_of(value(input), input, true);
  Numbers expected;
  for (std::int64_t i = 0; i < input_size; ++i) {
    const Variable axis = zeros_like(point);
    axis[i] = 1;
    expected.push_back(difference(value, point, axis)[0]);
  }
  require_close(numbers(first), expected);
  require_close(numbers(gradient(point.clone())), expected);

  const Variable direction = weights({input_size}, 5);
  require_close(numbers(gradient_of((first * direction).sum(), input, false)),
                difference(gradient, point, direction));
}

void check_compiled(const Program& program) {
  const auto eager = [&](const Variables& in) {
    const Variable loss = Run(program, in[0], false).loss();
    const Variable first = gradient_of(loss, in[0], true);
    return Variables{loss.detach(), first.detach(), gradient_of(square(first).sum(), in[0], false)};
  };
  const auto compiled = compile(eager);
  for (int call = 0; call < 5; ++call) {
    const Variables inputs{weights({input_size}, call).requires_grad_()};
    const Variables expected = eager(inputs);
    const Variables actual = compiled(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i)
      RC_ASSERT(static_cast<bool>(
          check_close(actual[i], expected[i], {.rtol = 0, .atol = 0, .equal_nan = true})));
  }
  RC_ASSERT(compiled.stats().replays == 2);
}

void check_random_programs(int programs, void (*check)(const Program&)) {
  int refused = 0;
  const auto property = [&] {
    const auto step = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<Step>());
    try {
      check(*rc::gen::container<Program>(step));
    } catch (const Error& error) {
      if (std::string(error.what()).find("has since been changed") == std::string::npos) throw;
      ++refused;
    }
  };
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = programs;
  parameters.maxSize = 24;
  // `rc::check` takes its seed from the environment alone.
  rc::detail::TestListenerAdapter silent;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters, silent,
                                std::unordered_map<std::string, rc::detail::Reproduce>());

  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), report.str());
  CHECK(refused > 0);
  CHECK(refused < programs / 4);
}

TEST_CASE("random programs have the first and second derivatives of finite differences") {
  check_random_programs(1000, check_derivatives);
}

TEST_CASE("random programs have eager mode's bits when compiled") {
  check_random_programs(500, check_compiled);
}

}  // namespace
}  // namespace ember::test
