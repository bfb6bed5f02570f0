#include "framework/ops/compare.hpp"

#include <array>
#include <utility>

#include "framework/backend/common/as_stored.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/elementwise/elementwise.hpp"

namespace ember {

using namespace detail;

namespace {

constexpr Elementwise predicate(const char* name, Map map) {
  return {name, map, Typing::predicate};
}

/// A test that no integer passes, or that all do, is a comparison of `x` with itself.
Variable float_test(const char* name, Map map, Map for_integers, Operand& x, const Into& into) {
  if (is_floating(dense(name, x.variable()).dtype())) return predicate(name, map)({&x}, into.out);
  Operand same = x;
  return predicate(name, for_integers)({&x, &same}, into.out);
}

Variable extremum_gradient(const Variable& g, const Operand& own, const Operand& other) {
  return where(own < other, 0, where(own == other, g / 2, g));
}

/// The part of `g` that goes to a bound of `clamp`: all where it `wins`, and half where `x` just
/// meets it, unless the other bound is there too.
Variable bound_gradient(const Variable& g, const Variable& wins, const Variable& meets,
                        const Variable& apart) {
  return where(wins, g, where(logical_and(meets, apart), g / 2, 0));
}

Variable lower_bound_gradient(const Variable& g, const Variable& x, const Variable& low,
                              const Variable& high) {
  return bound_gradient(g, logical_and(x < low, low <= high), x == low, low < high);
}

Variable upper_bound_gradient(const Variable& g, const Variable& x, const Variable& low,
                              const Variable& high) {
  return bound_gradient(g, logical_or(x > high, low > high), x == high, low < high);
}

Variable clamped_gradient(const Variable& g, const Variable& x, const Variable& low,
                          const Variable& high) {
  const Variable shares = logical_and(logical_or(x == low, x == high), low < high);
  return where(logical_or(x<low, x> high), 0, where(shares, g / 2, g));
}

Variable extremum(const char* name, Map map, Operand& a, Operand& b, const Into& into) {
  const bool is_max = map == Map::maximum;
  return record(name, Elementwise{name, map}({&a, &b}, into.out),
                wrt(a, extremum_gradient, is_max ? a : b, is_max ? b : a),
                wrt(b, extremum_gradient, is_max ? b : a, is_max ? a : b));
}

Variable choose(const char* name, const Variable& condition, Operand& a, Operand& b,
                const Into& into) {
  if (dense(name, condition).dtype() != DType::boolean) {
    fail("{}: the condition must be bool, but is {}; compare it first, as in `x != 0`", name,
         condition.dtype());
  }
  const DType dtype = common_dtype(name, std::array{&a, &b});
  for (const Operand* operand : {&a, &b}) {
    if (operand->is_number() && !operand->number().fits(dtype))
      fail("{}: {} is outside the range of {}", name, operand->number(), dtype);
  }
  Operand chooser = condition;
  return record(name,
                Elementwise{name, Map::where, Typing::choice, Saves::no_operand}({&chooser, &a, &b},
                                                                                 into.out),
                wrt(
                    a, [](const Variable& g, const Variable& holds) { return where(holds, g, 0); },
                    condition),
                wrt(
                    b, [](const Variable& g, const Variable& holds) { return where(holds, 0, g); },
                    condition));
}

}  // namespace

Variable eq(Operand a, Operand b, const Into& into) {
  return predicate("eq", Map::eq)({&a, &b}, into.out);
}
Variable ne(Operand a, Operand b, const Into& into) {
  return predicate("ne", Map::ne)({&a, &b}, into.out);
}
Variable lt(Operand a, Operand b, const Into& into) {
  return predicate("lt", Map::lt)({&a, &b}, into.out);
}
Variable le(Operand a, Operand b, const Into& into) {
  return predicate("le", Map::le)({&a, &b}, into.out);
}
Variable gt(Operand a, Operand b, const Into& into) {
  return predicate("gt", Map::gt)({&a, &b}, into.out);
}
Variable ge(Operand a, Operand b, const Into& into) {
  return predicate("ge", Map::ge)({&a, &b}, into.out);
}

Variable operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }
Variable operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }
Variable operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }
Variable operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }
Variable operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }
Variable operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }

Variable logical_not(VariableOperand x, const Into& into) {
  return predicate("logical_not", Map::logical_not)({&x}, into.out);
}
Variable operator!(VariableOperand x) { return logical_not(std::move(x)); }
Variable logical_and(Operand a, Operand b, const Into& into) {
  return predicate("logical_and", Map::logical_and)({&a, &b}, into.out);
}
Variable logical_or(Operand a, Operand b, const Into& into) {
  return predicate("logical_or", Map::logical_or)({&a, &b}, into.out);
}

Variable isnan(VariableOperand x, const Into& into) {
  return float_test("isnan", Map::isnan, Map::ne, x, into);
}
Variable isinf(VariableOperand x, const Into& into) {
  return float_test("isinf", Map::isinf, Map::ne, x, into);
}
Variable isfinite(VariableOperand x, const Into& into) {
  return float_test("isfinite", Map::isfinite, Map::eq, x, into);
}

Variable maximum(Operand a, Operand b, const Into& into) {
  return extremum("maximum", Map::maximum, a, b, into);
}

Variable minimum(Operand a, Operand b, const Into& into) {
  return extremum("minimum", Map::minimum, a, b, into);
}

Variable max(const Variable& a, const Variable& b) { return maximum(a, b); }

Variable min(const Variable& a, const Variable& b) { return minimum(a, b); }

Variable detail::gradient_between(const Variable& g, const Variable& x, Scalar low, Scalar high) {
  if (is_grad_enabled()) return where(logical_and(x > low, x < high), g, 0);
  Operand upstream = g;
  Operand input = x;
  return Elementwise{"backward", Map::clamp_backward}(
      {&upstream, &input}, {}, {as_stored(low, x.dtype()), as_stored(high, x.dtype())});
}

Variable clamp(VariableOperand x, std::optional<Scalar> min, std::optional<Scalar> max,
               const Into& into) {
  if (!min && !max) fail("clamp: at least one of min and max must be given");
  if (is_sparse(x.variable()) && min.value_or(0).to<double>() <= 0 &&
      max.value_or(0).to<double>() >= 0) {
    return on_stored("clamp", x, into.out,
                     [&](const Variable& values) { return clamp(values, min, max); });
  }
  Operand low = min ? *min : *max;
  Operand high = max ? *max : *min;
  const DType dtype = common_dtype("clamp", std::array<Operand*, 3>{&x, &low, &high});
  if (!low.number().fits(dtype) || !high.number().fits(dtype)) {
    fail("clamp: the bound {} is outside the range of {}",
         (low.number().fits(dtype) ? high : low).number(), dtype);
  }
  const auto inside = [min, max](const Variable& g, const Variable& v) {
    if (min && max) return gradient_between(g, v, *min, *max);
    return where(min ? v > *min : v < *max, g, 0);
  };
  const Elementwise operation{"clamp", min && max ? Map::clamp : min ? Map::maximum : Map::minimum};
  return record("clamp", operation({&x, &low, &high}, into.out), wrt(x, inside, x));
}

Variable clamp(const Variable& x, const Variable& min, const Variable& max, const Into& into) {
  if (!min.defined() && !max.defined()) fail("clamp: at least one of min and max must be given");
  Operand input = x;
  Operand low = min;
  Operand high = max;
  if (!max.defined()) return extremum("clamp", Map::maximum, input, low, into);
  if (!min.defined()) return extremum("clamp", Map::minimum, input, high, into);
  return record("clamp", Elementwise{"clamp", Map::clamp}({&input, &low, &high}, into.out),
                wrt(x, clamped_gradient, x, min, max), wrt(min, lower_bound_gradient, x, min, max),
                wrt(max, upper_bound_gradient, x, min, max));
}

Variable where(const Variable& condition, Operand a, Operand b, const Into& into) {
  return choose("where", condition, a, b, into);
}

Variable masked_fill(VariableOperand x, const Variable& mask, Scalar value, const Into& into) {
  const DType dtype = dense("masked_fill", x.variable()).dtype();
  if (!value.fits(dtype)) fail("masked_fill: {} is outside the range of {}", value, dtype);
  Operand filler = is_floating(dtype)        ? value
                   : dtype == DType::boolean ? Scalar(value.to<bool>())
                                             : Scalar(value.to<std::int64_t>());
  return choose("masked_fill", mask, filler, x, into);
}

}  // namespace ember
