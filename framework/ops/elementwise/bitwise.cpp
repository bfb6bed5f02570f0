#include "framework/ops/bitwise.hpp"

#include <utility>

#include "framework/core/fail.hpp"
#include "framework/ops/elementwise/elementwise.hpp"

namespace ember {

using namespace detail;

namespace {

Variable on_bits(const Elementwise& operation, Operands operands, const Into& into) {
  if (const DType dtype = common_dtype(operation.name, operands); is_floating(dtype))
    fail("{}: expected integers or bools, but got {}", operation.name, dtype);
  return operation(operands, into.out);
}

}  // namespace

Variable bitwise_not(VariableOperand x, const Into& into) {
  const bool is_bool = dense("bitwise_not", x.variable()).dtype() == DType::boolean;
  return on_bits({"bitwise_not", is_bool ? Map::logical_not : Map::bitwise_not}, {&x}, into);
}
Variable bitwise_and(Operand a, Operand b, const Into& into) {
  return on_bits({"bitwise_and", Map::bitwise_and}, {&a, &b}, into);
}
Variable bitwise_or(Operand a, Operand b, const Into& into) {
  return on_bits({"bitwise_or", Map::bitwise_or}, {&a, &b}, into);
}
Variable bitwise_xor(Operand a, Operand b, const Into& into) {
  return on_bits({"bitwise_xor", Map::bitwise_xor}, {&a, &b}, into);
}
Variable bitwise_left_shift(Operand x, Operand count, const Into& into) {
  return on_bits({"bitwise_left_shift", Map::left_shift, Typing::no_bools}, {&x, &count}, into);
}
Variable bitwise_right_shift(Operand x, Operand count, const Into& into) {
  return on_bits({"bitwise_right_shift", Map::right_shift, Typing::no_bools}, {&x, &count}, into);
}

Variable operator~(VariableOperand x) { return bitwise_not(std::move(x)); }
Variable operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
Variable operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
Variable operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }

Variable operator<<(VariableOperand x, Operand count) {
  return bitwise_left_shift(std::move(x), std::move(count));
}
Variable operator<<(Scalar x, VariableOperand count) {
  return bitwise_left_shift(x, std::move(count));
}
Variable operator>>(VariableOperand x, Operand count) {
  return bitwise_right_shift(std::move(x), std::move(count));
}
Variable operator>>(Scalar x, VariableOperand count) {
  return bitwise_right_shift(x, std::move(count));
}

}  // namespace ember
