#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

#define UNARY(name) OPERATION(#name, name(a["input"], {.out = a.out()}))
#define BINARY(name) \
  OPERATION(#name, name(a.operand("input"), a.operand("other"), {.out = a.out()}))

Rounding rounding_mode(Arguments& a) {
  using enum Rounding;
  return a.choice<Rounding>("rounding_mode", {{"none", none}, {"trunc", trunc}, {"floor", floor}});
}

GeluForm approximate(Arguments& a) {
  using enum GeluForm;
  return a.choice<GeluForm>("approximate", {{"none", exact}, {"tanh", tanh}});
}

// clang-format off
const Family elementwise(Family::with_out, {
  UNARY(neg), UNARY(abs), UNARY(sign), UNARY(square), UNARY(reciprocal), UNARY(sqrt), UNARY(rsqrt),
  UNARY(floor), UNARY(ceil), UNARY(round), UNARY(trunc),
  UNARY(exp), UNARY(expm1), UNARY(log), UNARY(log1p), UNARY(log2),
  UNARY(sin), UNARY(cos), UNARY(tan), UNARY(erf),
  UNARY(isnan), UNARY(isinf), UNARY(isfinite), UNARY(logical_not),
  UNARY(tanh), UNARY(sigmoid), UNARY(relu), UNARY(relu6), UNARY(silu), UNARY(logsigmoid),
  BINARY(mul), BINARY(floor_divide), BINARY(remainder), BINARY(fmod),
  BINARY(maximum), BINARY(minimum), BINARY(atan2), BINARY(logaddexp),
  BINARY(eq), BINARY(ne), BINARY(lt), BINARY(le), BINARY(gt), BINARY(ge),
  BINARY(logical_and), BINARY(logical_or),

  OPERATION("add", add(a.operand("input"), a.operand("other"), {.alpha = a.get<Scalar>("alpha", 1), .out = a.out()})),
  OPERATION("add_n", add_n(a.get<Variables>("tensors"), {.out = a.out()})),
  OPERATION("lerp", lerp(a["input"], a["end"], a.operand("weight"), {.out = a.out()})),
  OPERATION("sub", sub(a.operand("input"), a.operand("other"), {.alpha = a.get<Scalar>("alpha", 1), .out = a.out()})),
  OPERATION("div", div(a.operand("input"), a.operand("other"), {.rounding_mode = rounding_mode(a), .out = a.out()})),
  OPERATION("pow", pow(a.operand("input"), a.operand("exponent"), {.out = a.out()})),
  OPERATION("clamp", clamp(a["input"], a.maybe<Scalar>("min"), a.maybe<Scalar>("max"), {.out = a.out()})),
  OPERATION("where", where(a["condition"], a.operand("input"), a.operand("other"), {.out = a.out()})),
  OPERATION("masked_fill", masked_fill(a["input"], a["mask"], a.get<Scalar>("value"), {.out = a.out()})),
  OPERATION("gelu", gelu(a["input"], {.approximate = approximate(a), .out = a.out()})),
  OPERATION("leaky_relu", leaky_relu(a["input"], {.negative_slope = a.get("negative_slope", 0.01), .out = a.out()})),
  OPERATION("elu", elu(a["input"], {.alpha = a.get("alpha", 1.0), .out = a.out()})),
  OPERATION("softplus", softplus(a["input"], {.beta = a.get("beta", 1.0), .threshold = a.get("threshold", 20.0), .out = a.out()})),
});
// clang-format on

}  // namespace
}  // namespace conformance
