#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

nn::QuantizedLinear eight_bit_linear(const Variable& weight) {
  const nn::Linear layer(weight.size(1), weight.size(0),
                         {.bias = false, .device = weight.device()});
  layer.weight.detach().copy_(weight);
  return nn::QuantizedLinear::from_float(layer, {.group_size = 16});
}

const Rows quantized_rows{
    {OP(eight_bit_linear(x[1])(x[0])), {real("* K"), constant(real("M K"))}},
};

}  // namespace
}  // namespace ember::table
