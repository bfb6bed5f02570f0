// This file compiles without a warning. Each `wrong` comment holds a misuse that takes the place of
// the line after it, and words that the compiler must then say. See check.cmake.

#include <algorithm>
#include <cmath>
#include <ember.hpp>
#include <utility>

using namespace ember;
using namespace std;

void reports(const VariablesFunction& function, const Variable& x) {
  // wrong, nodiscard: gradcheck(function, {x});
  (void)gradcheck(function, {x});
  // wrong, nodiscard: gradgradcheck(function, {x});
  (void)gradgradcheck(function, {x});
  // wrong, nodiscard: check_close(x, x);
  assert_close(x, x);
}

void guards() {
  // wrong, nodiscard: NoGrad();
  const NoGrad no_grad;
  // wrong, nodiscard: EnableGrad{true};
  const EnableGrad enable_grad{true};
  // wrong, nodiscard: DetectAnomaly();
  const DetectAnomaly detect_anomaly;
  // wrong, nodiscard: Autocast();
  const Autocast mixed;
  // wrong, nodiscard: Profiler();
  const Profiler profiler;
}

void pure_functions(Variable x) {
  // wrong, nodiscard: x.to(DType::float64);
  x = x.to(DType::float64);
  // wrong, nodiscard: x.detach();
  x = x.detach();
  // wrong, nodiscard: x.relu();
  x = x.relu();
  // wrong, nodiscard: x + 1;
  x += 1;
  // wrong, nodiscard: reshape(x, {-1});
  x = reshape(x, {-1});
  // wrong, nodiscard: softmax(x, 0);
  x = softmax(x, 0);
  // wrong, nodiscard: grad(x, {x});
  x = grad(x, {x})[0];
}

Variable subscripts(const Variable& x) {
  // wrong, deleted: return x[1.7];
  return x[1];
}

Variable rules(const Variable& x, const Variable& y) {
  using In = const Variable&;
  // wrong, must not capture: return record("f", y, wrt(x, [x](In g) { return g * x; }));
  return record("f", y, wrt(x, [](In g, In v) { return g * v; }, x));
}

void modules(nn::Linear& linear, nn::Module& module) {
  // wrong, deleted: const nn::Linear other = linear;
  const nn::Linear other = std::move(linear);
  // wrong, deleted: module = nn::Module();
  module.load_state_dict(other.state_dict());
}

Variable names_beside_those_of_std(const Variable& x, const Variable& y) {
  return stddev(x) + max(x, y) + min(x, y) + max(x) + abs(x) + pow(x, 2) + clamp(x, 0, 1) +
         sum(x, {.keepdim = true});
}
