#include "framework/ops/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/backend.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"

namespace ember {

using namespace detail;

namespace {

bool is(const Operand& operand, double number) {
  return operand.is_number() && operand.number().to<double>() == number;
}

Scalar negated(Scalar number) {
  if (is_floating(number.dtype())) return -number.to<double>();
  return std::uint64_t{0} - static_cast<std::uint64_t>(number.to<std::int64_t>());
}

constexpr Elementwise addition{"add", Map::add, Typing::common, Saves::no_operand};
constexpr Elementwise subtraction{"sub", Map::sub, Typing::no_bools, Saves::no_operand};

Variable add_plain(Operand& a, Operand& b, const Variable& out) {
  if (is_sparse(a) || is_sparse(b)) return sparse_add("add", a, b, 1, out);
  return record("add", addition({&a, &b}, out), wrt(a, identity_rule).takes_sparse(),
                wrt(b, identity_rule).takes_sparse());
}

/// `a + scale * b`, under the name and typing of `operation`.
Variable add_scaled(Elementwise operation, Operand& a, Operand& b, Scalar scale,
                    const Variable& out) {
  if (is_floating(scale.dtype()) &&
      !is_floating(common_dtype(operation.name, std::array{&a, &b}))) {
    fail("{}: alpha is a float, but the operands are integers", operation.name);
  }
  if (is_sparse(a) || is_sparse(b)) return sparse_add(operation.name, a, b, scale, out);
  operation.map = scale.to<double>() == -1 ? Map::sub : Map::add_scaled;
  return record(operation.name, operation({&a, &b}, out, {scale}),
                wrt(a, identity_rule).takes_sparse(),
                wrt(b, [scale](const Variable& g) { return g * scale; }).takes_sparse());
}

DType dtype_of_sum(const Variables& terms) {
  if (terms.empty()) fail("add_n: expected at least one Variable, but got none");
  std::vector<Operand> operands(terms.begin(), terms.end());
  std::vector<Operand*> pointers;
  pointers.reserve(operands.size());
  for (Operand& operand : operands) pointers.push_back(&operand);
  return common_dtype("add_n", pointers);
}

/// The dense terms still take one pass, and only the last addition sees `out`.
Variable add_n_with_sparse(const Variables& terms, DType dtype, const Variable& out) {
  const auto sum = [](Operand a, Operand b, const Variable& into) {
    return sparse_add("add_n", a, b, 1, into);
  };
  // Splits that differ meet in the dense terms, if there are any.
  const bool keeps_splits = !std::ranges::all_of(terms, &Variable::is_sparse);
  Variables dense_terms;
  Variables stored;
  for (const Variable& term : terms) {
    if (!term.is_sparse()) {
      dense_terms.push_back(term);
      continue;
    }
    const auto alike = keeps_splits
                           ? std::ranges::find(stored, term.sparse_dim(), &Variable::sparse_dim)
                           : stored.begin();
    if (alike == stored.end()) {
      stored.push_back(term.to(dtype));
    } else {
      *alike = sum(*alike, term, {});
    }
  }
  Variable rest = dense_terms.empty()       ? zeros_for(value_of(stored[0]).signature())
                  : dense_terms.size() == 1 ? dense_terms[0]
                                            : add_n(dense_terms);
  for (const Variable& term : stored)
    rest = sum(rest, term, &term == &stored.back() ? out : Variable());
  return rest;
}

Variable rounded_quotient(const Elementwise& operation, Operand& a, Operand& b,
                          const Variable& out) {
  return record(operation.name, operation({&a, &b}, out), wrt(a, zero_gradient),
                wrt(b, zero_gradient));
}

Variable division_remainder(const Elementwise& operation, Operand& a, Operand& b, const Into& into,
                            Rounding rounding) {
  const auto by_divisor = [rounding](const Variable& g, const Operand& x, const Operand& y) {
    return -g * div(as_float(x, g).detach(), as_float(y, g).detach(), {.rounding_mode = rounding});
  };
  return record(operation.name, operation({&a, &b}, into.out), wrt(a, identity_rule),
                wrt(b, by_divisor, a, b));
}

Variable rounded(const char* name, Map map, Operand& x, const Into& into) {
  const bool is_whole = !is_floating(common_dtype(name, std::array{&x}));
  return unary({name, is_whole ? Map::identity : map, Typing::no_bools}, x, into, zero_gradient);
}

// At a zero base both of pow's derivatives would be 0 times infinity, where 0 is meant.

Variable pow_by_base(const Variable& g, const Variable& base, const Operand& exponent) {
  if (is(exponent, 0)) return zero_gradient(g);
  if (exponent.is_number())
    return wide(g) * exponent * pow(wide(base), exponent.number().to<double>() - 1);
  const Variable power = as_float(exponent, g);
  return wide(g) * power * pow(where(logical_and(base == 0, power == 0), 1, wide(base)), power - 1);
}

Variable pow_by_exponent(const Variable& g, const Operand& base, const Variable& exponent,
                         const Variable& y) {
  const Variable x = as_float(base, g);
  return wide(g) * y * log(where(logical_and(x == 0, exponent >= 0), 1, x));
}

}  // namespace

Variable add(Operand a, Operand b, const AddOptions& options) {
  if (!is_floating(options.alpha.dtype()) && options.alpha.to<std::int64_t>() == 1)
    return add_plain(a, b, options.out);
  return add_scaled(addition, a, b, options.alpha, options.out);
}

Variable add_n(const Variables& tensors, const Into& into) {
  const ProfileOperation profiled("add_n");
  const DType dtype = dtype_of_sum(tensors);
  if (std::ranges::any_of(tensors, &Variable::is_sparse))
    return add_n_with_sparse(tensors, dtype, into.out);

  std::vector<Tensor> terms;
  terms.reserve(tensors.size());
  Shape shape;
  for (const Variable& tensor : tensors) {
    terms.push_back(value_of(tensor).tensor);
    check_same_device("add_n", terms.front(), terms.back());
    shape = broadcast_shapes("add_n", shape, terms.back().shape());
  }
  Result result("add_n", into.out, shape, dtype, terms[0].device());
  for (const Variable& tensor : tensors) result.reads(tensor, Result::InPlace::yes);
  backend_for(terms[0]).add_n(dtype, terms, result.tensor());
  const auto to_each = [count = terms.size()](const Variable& g) { return Variables(count, g); };
  return record("add_n", result.finish(), wrt_all(tensors, to_each).takes_sparse());
}

Variable sub(Operand a, Operand b, const AddOptions& options) {
  return add_scaled(subtraction, a, b, negated(options.alpha), options.out);
}

Variable mul(Operand a, Operand b, const Into& into) {
  if (is_sparse(a) || is_sparse(b)) return sparse_mul(a, b, into.out);
  const auto times = [](const Variable& g, const Operand& other) { return g * other; };
  return record("mul", Elementwise{"mul", Map::mul}({&a, &b}, into.out), wrt(a, times, b),
                wrt(b, times, a));
}

Variable div(Operand a, Operand b, const DivOptions& options) {
  if (options.rounding_mode != Rounding::none) {
    const Map map = options.rounding_mode == Rounding::floor ? Map::floor_divide : Map::div_trunc;
    return rounded_quotient({"div", map, Typing::no_bools, Saves::no_operand}, a, b, options.out);
  }
  if (is_sparse(a) || is_sparse(b)) return sparse_div(a, b, options.out);
  return record("div", Elementwise{"div", Map::div, Typing::floating}({&a, &b}, options.out),
                wrt(
                    a, [](const Variable& g, const Operand& y) { return g / y; }, b),
                wrt(
                    b,
                    [](const Variable& g, const Operand& x, const Variable& y) {
                      return -wide(g) * (x / wide(y) / y);
                    },
                    a, b));
}

Variable floor_divide(Operand a, Operand b, const Into& into) {
  return rounded_quotient({"floor_divide", Map::floor_divide, Typing::no_bools, Saves::no_operand},
                          a, b, into.out);
}

Variable remainder(Operand a, Operand b, const Into& into) {
  return division_remainder({"remainder", Map::remainder, Typing::no_bools}, a, b, into,
                            Rounding::floor);
}

Variable fmod(Operand a, Operand b, const Into& into) {
  return division_remainder({"fmod", Map::fmod, Typing::no_bools}, a, b, into, Rounding::trunc);
}

Variable pow(Operand base, Operand exponent, const Into& into) {
  if (is_sparse(base) && exponent.is_number() && exponent.number().to<double>() > 0) {
    return on_stored("pow", base, into.out,
                     [&](const Variable& values) { return pow(values, exponent); });
  }
  const DType dtype = common_dtype("pow", std::array{&base, &exponent});
  if (!is_floating(dtype) && exponent.is_number() && exponent.number().to<double>() < 0) {
    fail("pow: integers cannot be raised to the negative power {}; convert them to a float dtype",
         exponent.number());
  }
  if (exponent.is_number() && !exponent.number().fits(dtype))
    fail("pow: the exponent {} is outside the range of {}", exponent.number(), dtype);
  // These powers have cheaper formulas with the same special values.
  const Map shortcut = !is_floating(dtype) ? Map::pow
                       : is(exponent, 0)   ? Map::where  // between 1 and 1
                       : is(exponent, 1)   ? Map::identity
                       : is(exponent, 2)   ? Map::square
                       : is(exponent, 3)   ? Map::cube
                       : is(exponent, -1)  ? Map::reciprocal
                                           : Map::pow;
  const Elementwise operation{"pow", shortcut,
                              is_floating(dtype) ? Typing::floating : Typing::no_bools};
  Variable result = shortcut == Map::pow     ? operation({&base, &exponent}, into.out)
                    : shortcut == Map::where ? operation({&base}, into.out, {1, 1})
                                             : operation({&base}, into.out);
  return record("pow", std::move(result), wrt(base, pow_by_base, base, exponent),
                wrt(exponent, pow_by_exponent, base, exponent, saved_result));
}

Variable lerp(VariableOperand start, VariableOperand end, Operand weight, const Into& into) {
  const Elementwise operation{"lerp", Map::lerp, Typing::floats_only};
  const auto by_start = [](const Variable& g, const Operand& w) {
    return g * (1 - as_float(w, g));
  };
  const auto by_end = [](const Variable& g, const Operand& w) { return g * w; };
  const auto by_weight = [](const Variable& g, const Operand& a, const Operand& b) {
    return g * (as_float(b, g) - as_float(a, g));
  };
  return record("lerp", operation({&start, &end, &weight}, into.out), wrt(start, by_start, weight),
                wrt(end, by_end, weight), wrt(weight, by_weight, start, end));
}

Variable neg(VariableOperand x, const Into& into) {
  return unary({"neg", Map::neg, Typing::no_bools}, x, into, [](const Variable& g) { return -g; });
}

Variable abs(VariableOperand x, const Into& into) {
  return unary(
      {"abs", Map::abs, Typing::no_bools}, x, into,
      [](const Variable& g, const Variable& v) { return g * sign(v.detach()); }, x);
}

Variable sign(VariableOperand x, const Into& into) {
  return unary({"sign", Map::sign}, x, into, zero_gradient);
}

Variable square(VariableOperand x, const Into& into) {
  return unary(
      {"square", Map::square, Typing::no_bools}, x, into,
      [](const Variable& g, const Variable& v) { return 2 * wide(v) * g; }, x);
}

Variable reciprocal(VariableOperand x, const Into& into) {
  return unary(
      {"reciprocal", Map::reciprocal, Typing::floating}, x, into,
      [](const Variable& g, const Variable& y) { return -wide(g) * y * y; }, saved_result);
}

Variable floor(VariableOperand x, const Into& into) {
  return rounded("floor", Map::floor, x, into);
}
Variable ceil(VariableOperand x, const Into& into) { return rounded("ceil", Map::ceil, x, into); }
Variable round(VariableOperand x, const Into& into) {
  return rounded("round", Map::round, x, into);
}
Variable trunc(VariableOperand x, const Into& into) {
  return rounded("trunc", Map::trunc, x, into);
}

Variable operator+(Operand a, Operand b) { return add_plain(a, b, {}); }
Variable operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }
Variable operator*(Operand a, Operand b) { return mul(std::move(a), std::move(b)); }
Variable operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }
Variable operator%(Operand a, Operand b) { return remainder(std::move(a), std::move(b)); }
Variable operator-(VariableOperand x) { return neg(std::move(x)); }

}  // namespace ember
