#include "framework/ops/math.hpp"

#include <limits>
#include <numbers>

#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

constexpr Elementwise function(const char* name, Map map) { return {name, map, Typing::floating}; }

/// The share of `own` in `exp(own) + exp(other)`. Two -inf have none, and two +inf a half each.
Variable logaddexp_gradient(V g, const Operand& own, const Operand& other) {
  const Variable a = as_float(own, g);
  const Variable tied = logical_and(isinf(a), a == other);
  return wide(g) *
         sigmoid(where(tied, where(a > 0, 0, -std::numeric_limits<double>::infinity()), a - other));
}

/// `g * side / (y^2 + x^2)`, and 0 at the origin.
Variable atan2_gradient(V g, const Operand& side, const Operand& other) {
  const Variable radius_squared = square(as_float(side, g)) + square(as_float(other, g));
  return wide(g) * side / where(radius_squared == 0, 1, radius_squared);
}

}  // namespace

Variable sqrt(VariableOperand x, const Into& into) {
  return unary(
      function("sqrt", Map::sqrt), x, into, [](V g, V y) { return g / (2 * wide(y)); },
      saved_result);
}

Variable rsqrt(VariableOperand x, const Into& into) {
  return unary(
      function("rsqrt", Map::rsqrt), x, into, [](V g, V y) { return -0.5 * wide(y) * y * y * g; },
      saved_result);
}

Variable exp(VariableOperand x, const Into& into) {
  return unary(function("exp", Map::exp), x, into, [](V g, V y) { return g * y; }, saved_result);
}

Variable expm1(VariableOperand x, const Into& into) {
  return unary(
      function("expm1", Map::expm1), x, into, [](V g, V v) { return g * exp(wide(v)); }, x);
}

Variable log(VariableOperand x, const Into& into) {
  return unary(function("log", Map::log), x, into, [](V g, V v) { return g / v; }, x);
}

Variable log1p(VariableOperand x, const Into& into) {
  return unary(
      function("log1p", Map::log1p), x, into, [](V g, V v) { return g / (wide(v) + 1); }, x);
}

Variable log2(VariableOperand x, const Into& into) {
  return unary(
      function("log2", Map::log2), x, into,
      [](V g, V v) { return g / (wide(v) * std::numbers::ln2); }, x);
}

Variable sin(VariableOperand x, const Into& into) {
  return unary(function("sin", Map::sin), x, into, [](V g, V v) { return g * cos(wide(v)); }, x);
}

Variable cos(VariableOperand x, const Into& into) {
  return unary(function("cos", Map::cos), x, into, [](V g, V v) { return -sin(wide(v)) * g; }, x);
}

Variable tan(VariableOperand x, const Into& into) {
  return unary(
      function("tan", Map::tan), x, into, [](V g, V y) { return g * (1 + wide(y) * y); },
      saved_result);
}

Variable erf(VariableOperand x, const Into& into) {
  return unary(
      function("erf", Map::erf), x, into,
      [](V g, V v) { return 2 * std::numbers::inv_sqrtpi * exp(-square(wide(v))) * g; }, x);
}

Variable atan2(Operand y, Operand x, const Into& into) {
  return record("atan2", function("atan2", Map::atan2)({&y, &x}, into.out),
                wrt(y, atan2_gradient, x, y),
                wrt(
                    x,
                    [](V g, const Operand& rise, const Operand& run) {
                      return -atan2_gradient(g, rise, run);
                    },
                    y, x));
}

Variable logaddexp(Operand a, Operand b, const Into& into) {
  return record("logaddexp", function("logaddexp", Map::logaddexp)({&a, &b}, into.out),
                wrt(a, logaddexp_gradient, a, b), wrt(b, logaddexp_gradient, b, a));
}

}  // namespace ember
