#include "framework/ops/math.hpp"

#include <limits>
#include <numbers>
#include <utility>

#include "framework/backend/formulas/polygamma.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/finfo.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/detail/result.hpp"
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

/// The factors keep the digits that `1 - x * x` would lose near 1.
Variable asin_gradient(V g, V x) {
  const Variable v = wide(x);
  return rsqrt((1 - v) * (1 + v)) * g;
}

Variable erf_gradient(V g, V x) { return 2 * std::numbers::inv_sqrtpi * exp(-square(wide(x))) * g; }

/// Where the result is 0 only by convention, so is the gradient.
Variable xlogy_factor_gradient(V g, const Operand& x, const Operand& y) {
  const Variable argument = as_float(y, g);
  return xlogy(wide(g), where(logical_and(as_float(x, g) == 0, argument <= 0), 1, argument));
}

Variable xlogy_argument_gradient(V g, const Operand& x, const Operand& y) {
  return wide(g) * x / y;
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

Variable log10(VariableOperand x, const Into& into) {
  return unary(
      function("log10", Map::log10), x, into,
      [](V g, V v) { return g / (wide(v) * std::numbers::ln10); }, x);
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

Variable asin(VariableOperand x, const Into& into) {
  return unary(function("asin", Map::asin), x, into, asin_gradient, x);
}

Variable acos(VariableOperand x, const Into& into) {
  return unary(
      function("acos", Map::acos), x, into, [](V g, V v) { return -asin_gradient(g, v); }, x);
}

Variable atan(VariableOperand x, const Into& into) {
  return unary(
      function("atan", Map::atan), x, into, [](V g, V v) { return g / (1 + square(wide(v))); }, x);
}

Variable sinh(VariableOperand x, const Into& into) {
  return unary(function("sinh", Map::sinh), x, into, [](V g, V v) { return g * cosh(wide(v)); }, x);
}

Variable cosh(VariableOperand x, const Into& into) {
  return unary(function("cosh", Map::cosh), x, into, [](V g, V v) { return g * sinh(wide(v)); }, x);
}

Variable erf(VariableOperand x, const Into& into) {
  return unary(function("erf", Map::erf), x, into, erf_gradient, x);
}

Variable erfc(VariableOperand x, const Into& into) {
  return unary(
      function("erfc", Map::erfc), x, into, [](V g, V v) { return -erf_gradient(g, v); }, x);
}

Variable erfinv(VariableOperand x, const Into& into) {
  return unary(
      function("erfinv", Map::erfinv), x, into,
      [](V g, V y) { return 0.5 / std::numbers::inv_sqrtpi * exp(square(wide(y))) * g; },
      saved_result);
}

Variable lgamma(VariableOperand x, const Into& into) {
  return unary(
      function("lgamma", Map::lgamma), x, into, [](V g, V v) { return g * digamma(wide(v)); }, x);
}

Variable digamma(VariableOperand x, const Into& into) {
  return unary(
      function("digamma", Map::digamma), x, into,
      [](V g, V v) { return g * polygamma(1, wide(v)); }, x);
}

Variable polygamma(std::int64_t n, VariableOperand x, const Into& into) {
  if (n < 0 || n > special::highest_polygamma)
    fail("polygamma: n must be from 0 to {}, but is {}", special::highest_polygamma, n);
  if (n == 0) return digamma(std::move(x), into);
  return record("polygamma", function("polygamma", Map::polygamma)({&x}, into.out, {n}),
                wrt(x, [n](V g, V v) { return g * polygamma(n + 1, wide(v)); }, x));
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

Variable xlogy(Operand x, Operand y, const Into& into) {
  return record("xlogy", function("xlogy", Map::xlogy)({&x, &y}, into.out),
                wrt(x, xlogy_factor_gradient, x, y), wrt(y, xlogy_argument_gradient, x, y));
}

Variable nan_to_num(VariableOperand x, const NanToNumOptions& options) {
  constexpr const char* name = "nan_to_num";
  if (is_sparse(x.variable())) {
    return on_stored(name, x, options.out, [&](V values) { return nan_to_num(values, options); });
  }
  const DType dtype = dense(name, x.variable()).dtype();
  if (!is_floating(dtype)) return deliver(name, x.variable().clone(), options.out);
  const FloatInfo limits = finfo(dtype);
  Variable result = Elementwise{name, Map::nan_to_num}(
      {&x}, options.out,
      {options.nan, options.posinf.value_or(limits.max), options.neginf.value_or(limits.min)});
  return record(name, std::move(result),
                wrt(x, [](V g, V v) { return where(isfinite(v), g, 0); }, x));
}

}  // namespace ember
