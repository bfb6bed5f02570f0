#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {

const char* name_of(Map map) {
  // clang-format off
  static constexpr std::array names = {
    "copy", "neg", "abs", "sign", "square", "cube", "reciprocal", "sqrt", "rsqrt", "floor", "ceil",
    "round", "trunc", "add", "add_four", "add_scaled", "sub", "mul", "weighted", "div", "div_trunc",
    "floor_divide", "remainder", "fmod", "pow", "maximum", "minimum", "clamp", "where", "lerp",
    "nan_to_num", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "erf", "erfc", "erfinv", "lgamma", "digamma", "polygamma",
    "atan2", "logaddexp", "xlogy", "bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor",
    "left_shift", "right_shift", "eq", "ne", "lt", "le", "gt", "ge", "logical_not", "logical_and",
    "logical_or", "isnan", "isinf", "isfinite", "relu", "tanh", "sigmoid", "logsigmoid", "silu",
    "gelu", "gelu_tanh", "leaky_relu", "elu", "softplus", "hardsigmoid", "hardswish",
    "relu_backward", "tanh_backward", "sigmoid_backward", "silu_backward", "gelu_backward",
    "gelu_tanh_backward", "leaky_relu_backward", "elu_backward", "softplus_backward",
    "hardswish_backward", "clamp_backward", "huber", "logistic_loss"
  };
  // clang-format on
  static_assert(names.size() == static_cast<std::size_t>(Map::count));
  return names[static_cast<std::size_t>(map)];
}

void describe(OperandVisitor& visit, Access access, Chain::Link& link) {
  visit.is_elementwise = true;
  visit.reads(link.map, link.compute);
  for (auto& [tensor, earlier, number] : link.inputs) visit.reads(tensor, earlier, number);
  visit(access, link.out);
  visit.is_elementwise = false;
}

MapStep::MapStep(Backend& backend, Map map, DType compute, std::span<const MapInput> inputs,
                 const Tensor& out)
    : Step(name_of(map)), link{map, compute, {}, out.dtype(), out}, backend_(backend) {
  for (const MapInput& input : inputs) {
    link.inputs.push_back(
        {.tensor = input.tensor != nullptr ? *input.tensor : Tensor(), .number = input.number});
  }
}

void MapStep::visit(OperandVisitor& visitor) { visitor(Access::write, link); }

bool MapStep::run() {
  std::array<MapInput, max_map_inputs> inputs;
  std::size_t count = 0;
  for (const Chain::Input& input : link.inputs)
    inputs[count++] = input.tensor.defined() ? MapInput(input.tensor) : MapInput(input.number);
  backend_.map(link.map, link.compute, std::span(inputs).first(count), link.out);
  return true;
}

Tensor& ConvolveStep::result() {
  using enum Convolution::Unknown;
  return call.unknown == output  ? call.tensors.output
         : call.unknown == input ? call.tensors.input
                                 : call.tensors.weight;
}

void ConvolveStep::visit(OperandVisitor& visitor) {
  auto& [input, weight, output, bias] = call.tensors;
  visitor.reads(call.plan, call.unknown, bias);
  for (Tensor* const tensor : {&input, &weight, &output}) {
    if (tensor != &result()) visitor.reads(*tensor);
  }
  visitor(Access::write, result());
}

bool ConvolveStep::run() {
  backend_.convolve(call.plan, call.unknown, call.tensors);
  return true;
}

}  // namespace ember::detail::compiler
