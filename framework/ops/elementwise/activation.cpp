#include "framework/ops/activation.hpp"

#include <numbers>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/math.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

/// A rule that is one kernel, with a composite twin for `create_graph`.
template <class Twin, class... Options>
constexpr auto fused(Map kernel, Twin twin, Options... options) {
  return [=](V g, V saved) {
    if (is_grad_enabled()) return twin(g, saved, options...);
    Operand first = g;
    Operand second = saved;
    return Elementwise{"backward", kernel}({&first, &second}, {}, {options...});
  };
}

Variable leaky_relu_twin(V g, V x, const Operand& slope) { return where(x > 0, g, g * slope); }

/// The inner choice keeps an overflow in the unused branch out of the second derivative.
Variable elu_twin(V g, V x, double alpha) {
  return where(x > 0, g, g * alpha * exp(where(x > 0, 0, x)));
}

Variable softplus_twin(V g, V x, double beta, double threshold) {
  return where(x * beta > threshold, g, g * sigmoid(x * beta));
}

Variable hardswish_twin(V g, V x) {
  return where(x <= -3, 0, where(x >= 3, g, (clamp(wide(x), -3, 3) / 3 + 0.5) * g));
}

Variable silu_twin(V g, V x) {
  const Variable gate = sigmoid(x);
  return g * gate * (1 + x * (1 - gate));
}

Variable gelu_twin(V g, V x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  return g * (0.5 * (1 + erf(x / sqrt2)) + x * exp(-0.5 * x * x) * (inv_sqrtpi / sqrt2));
}

Variable gelu_tanh_twin(V g, V x) {
  constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = 0.044715;
  const Variable t = tanh(scale * x * (1 + cubic * x * x));
  return 0.5 * g * (1 + t + x * (1 - t * t) * scale * (1 + 3 * cubic * x * x));
}

Variables halves_of(V x, int axis) {
  return split(x, std::vector<std::int64_t>(2, x.size(axis) / 2), axis);
}

/// Unless it is recorded, each half is computed in its place.
Variable glu_gradient(V g, V x, V saved_gate, int axis) {
  const Variables halves = halves_of(x, axis);
  if (is_grad_enabled()) {
    const Variable gate = sigmoid(halves[1]);
    return cat({g * gate, g * halves[0] * (1 - gate) * gate}, axis);
  }
  Variable result(Tensor::empty(x.shape(), x.dtype(), x.device()));
  const Variables into = halves_of(result, axis);
  const Variable by_gate = g * halves[0];
  Operand first = by_gate;
  Operand second = saved_gate;
  (void)Elementwise{"backward", Map::sigmoid_backward}({&first, &second}, into[1]);
  (void)mul(g, saved_gate, {into[0]});
  return result;
}

/// A function that is made of others, in which 16-bit floats are rounded once.
template <class Function>
Variable composite(const char* name, V x, Function function) {
  const ProfileOperation profiled(name);
  if (!is_floating(dense(name, x).dtype())) refuse_non_floating(name, x.dtype());
  return function(x.to(widened(x.dtype()))).to(x.dtype());
}

}  // namespace

Variable relu(VariableOperand x, const Into& into) {
  constexpr auto rule = fused(Map::relu_backward, [](V g, V y) { return where(y <= 0, 0, g); });
  return unary({"relu", Map::relu, Typing::no_bools}, x, into, rule, saved_result);
}

Variable relu6(VariableOperand x, const Into& into) { return clamp(std::move(x), 0, 6, into); }

Variable leaky_relu(VariableOperand x, const LeakyReluOptions& options) {
  const double slope = options.negative_slope;
  if (is_sparse(x.variable()))
    return on_stored("leaky_relu", x, options.out,
                     [&](V values) { return leaky_relu(values, {slope}); });
  return record(
      "leaky_relu",
      Elementwise{"leaky_relu", Map::leaky_relu, Typing::floats_only}({&x}, options.out, {slope}),
      wrt(x, fused(Map::leaky_relu_backward, leaky_relu_twin, slope), x));
}

Variable elu(VariableOperand x, const EluOptions& options) {
  const double alpha = options.alpha;
  if (is_sparse(x.variable()))
    return on_stored("elu", x, options.out, [&](V values) { return elu(values, {alpha}); });
  return record("elu",
                Elementwise{"elu", Map::elu, Typing::floats_only}({&x}, options.out, {alpha}),
                wrt(x, fused(Map::elu_backward, elu_twin, alpha), x));
}

Variable tanh(VariableOperand x, const Into& into) {
  constexpr auto rule = fused(Map::tanh_backward, [](V g, V y) { return g * (1 - y * y); });
  return unary({"tanh", Map::tanh, Typing::floating}, x, into, rule, saved_result);
}

Variable sigmoid(VariableOperand x, const Into& into) {
  constexpr auto rule = fused(Map::sigmoid_backward, [](V g, V y) { return g * (1 - y) * y; });
  return unary({"sigmoid", Map::sigmoid, Typing::floating}, x, into, rule, saved_result);
}

Variable logsigmoid(VariableOperand x, const Into& into) {
  return unary(
      {"logsigmoid", Map::logsigmoid, Typing::floats_only}, x, into,
      [](V g, V v) { return g * sigmoid(-v); }, x);
}

Variable silu(VariableOperand x, const Into& into) {
  return unary({"silu", Map::silu, Typing::floats_only}, x, into,
               fused(Map::silu_backward, silu_twin), x);
}

Variable gelu(VariableOperand x, const GeluOptions& options) {
  const bool exact = options.approximate == GeluForm::exact;
  return unary(
      {"gelu", exact ? Map::gelu : Map::gelu_tanh, Typing::floats_only}, x, {options.out},
      exact ? fused(Map::gelu_backward, gelu_twin) : fused(Map::gelu_tanh_backward, gelu_tanh_twin),
      x);
}

Variable softplus(VariableOperand x, const SoftplusOptions& options) {
  const double beta = options.beta;
  const double threshold = options.threshold;
  return record("softplus",
                Elementwise{"softplus", Map::softplus, Typing::floats_only}({&x}, options.out,
                                                                            {beta, threshold}),
                wrt(x, fused(Map::softplus_backward, softplus_twin, beta, threshold), x));
}

Variable hardtanh(VariableOperand x, const HardtanhOptions& options) {
  if (!(options.min_val <= options.max_val)) {
    fail("hardtanh: min_val must not exceed max_val, but they are {} and {}", options.min_val,
         options.max_val);
  }
  return clamp(std::move(x), options.min_val, options.max_val);
}

Variable hardsigmoid(const Variable& x) {
  Operand input = x;
  return unary(
      {"hardsigmoid", Map::hardsigmoid, Typing::floats_only}, input, {},
      [](V g, V v) { return gradient_between(g, v, -3, 3) / 6; }, input);
}

Variable hardswish(const Variable& x) {
  Operand input = x;
  return unary({"hardswish", Map::hardswish, Typing::floats_only}, input, {},
               fused(Map::hardswish_backward, hardswish_twin), input);
}

Variable mish(const Variable& x) {
  return composite("mish", x, [](V v) { return v * tanh(softplus(v, {.threshold = 40})); });
}

Variable selu(const Variable& x) {
  return composite("selu", x,
                   [](V v) { return elu(v, {.alpha = 1.6732632423543772}) * 1.0507009873554805; });
}

Variable prelu(const Variable& x, const Variable& weight) {
  return composite("prelu", x, [&](V v) {
    const std::int64_t count = dense("prelu", weight).numel();
    if (weight.dim() > 1 || !is_floating(weight.dtype()) ||
        (count != 1 && (v.dim() < 2 || count != v.size(1)))) {
      fail(
          "prelu: expected one float, or one for each channel of an input {}, but the weight is {} "
          "{}",
          v.shape(), weight.dtype(), weight.shape());
    }
    Shape slopes = count == 1 ? Shape{} : Shape{count};
    for (int dim = 2; count != 1 && dim < v.dim(); ++dim) slopes.push_back(1);
    const Variable aligned = weight.reshape(slopes);
    Operand input = v;
    Operand slope = aligned;
    return record("prelu", Elementwise{"prelu", Map::leaky_relu}({&input, &slope}, {}),
                  wrt(input, leaky_relu_twin, input, slope),
                  wrt(slope, [](V g, V u) { return where(u > 0, 0, u * g); }, input));
  });
}

Variable glu(const Variable& x, std::int64_t dim) {
  return composite("glu", x, [dim](V v) {
    const int axis = wrap_dim("glu", dim, v.shape());
    if (v.dim() == 0 || v.size(axis) % 2 != 0)
      fail("glu: dimension {} of shape {} cannot be halved", dim, v.shape());
    const Variables halves = halves_of(v.detach(), axis);
    const Variable gate = sigmoid(halves[1]);
    return record("glu", halves[0] * gate, wrt(v, glu_gradient, v, gate, axis));
  });
}

}  // namespace ember
