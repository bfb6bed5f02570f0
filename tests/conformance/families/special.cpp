#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

#define OF_ONE(name) OPERATION(#name, name(a["input"], {.out = a.out()}))
#define OF_TWO(name) \
  OPERATION(#name, name(a.operand("input"), a.operand("other"), {.out = a.out()}))

Variables with_indices(const ValuesAndIndices& found) { return {found.values, found.indices}; }

Results median_case(Arguments& a) {
  if (!a.has("dim")) return median(a["input"], {.out = a.out()});
  return with_indices(median(a["input"], a.integer("dim"), {.keepdim = a.get("keepdim", false)}));
}

Variable quantile_case(Arguments& a) {
  using Mode = QuantileInterpolation;
  const QuantileOptions options{
      .keepdim = a.get("keepdim", false),
      .interpolation = a.choice<Mode>("interpolation", {{"linear", Mode::linear},
                                                        {"lower", Mode::lower},
                                                        {"higher", Mode::higher},
                                                        {"nearest", Mode::nearest},
                                                        {"midpoint", Mode::midpoint}}),
      .out = a.out()};
  if (!a.has("dim")) return quantile(a["input"], a.operand("q"), options);
  return quantile(a["input"], a.operand("q"), a.integer("dim"), options);
}

// clang-format off
const Family special_functions(Family::with_out, {
  OF_ONE(log10), OF_ONE(asin), OF_ONE(acos), OF_ONE(atan), OF_ONE(sinh), OF_ONE(cosh),
  OF_ONE(erfc), OF_ONE(erfinv), OF_ONE(lgamma), OF_ONE(digamma), OF_TWO(xlogy),
  OF_ONE(bitwise_not), OF_TWO(bitwise_and), OF_TWO(bitwise_or), OF_TWO(bitwise_xor),
  OF_TWO(bitwise_left_shift), OF_TWO(bitwise_right_shift),
  OPERATION("polygamma", polygamma(a.integer("n"), a["input"], {.out = a.out()})),
  OPERATION("nan_to_num", nan_to_num(a["input"], {.nan = a.get("nan", 0.0), .posinf = a.maybe<double>("posinf"), .neginf = a.maybe<double>("neginf"), .out = a.out()})),
  OPERATION("clamp_tensor", clamp(a["input"], a.optional("min"), a.optional("max"), {.out = a.out()})),
  OPERATION("cumprod", cumprod(a["input"], a.integer("dim"), {.out = a.out()})),
  OPERATION("cummax", with_indices(cummax(a["input"], a.integer("dim")))),
  OPERATION("cummin", with_indices(cummin(a["input"], a.integer("dim")))),
  OPERATION("logcumsumexp", logcumsumexp(a["input"], a.integer("dim"), {.out = a.out()})),
  OPERATION("diff", diff(a["input"], a.get<std::int64_t>("n", 1), a.get<std::int64_t>("dim", -1), {.prepend = a.optional("prepend"), .append = a.optional("append"), .out = a.out()})),
  OPERATION("median", median_case(a)),
  OPERATION("quantile", quantile_case(a)),
});
// clang-format on

#undef OF_ONE
#undef OF_TWO

}  // namespace
}  // namespace conformance
