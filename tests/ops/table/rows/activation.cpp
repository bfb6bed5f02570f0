#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows activation_rows{
    {OP(relu(x[0])), {real("*")}},
    {OP(leaky_relu(x[0])), {real("*")}},
    {OP(elu(x[0])), {real("*")}},
    {OP(tanh(x[0])), {real("*")}},
    {OP(sigmoid(x[0])), {real("*")}},
    {OP(logsigmoid(x[0])), {real("*")}},
    {OP(silu(x[0])), {real("*")}},
    {OP(gelu(x[0])), {real("*")}},
    {OP(softplus(x[0])), {real("*")}},
    {OP(relu6(x[0])), {between(-3, 9, "*")}},
    {OP(leaky_relu(x[0], {.negative_slope = -0.5})), {real("*")}},
    {OP(elu(x[0], {.alpha = -0.5})), {real("*")}},
    {OP(gelu(x[0], {.approximate = GeluForm::tanh})), {real("*")}},
    {OP(softplus(x[0], {.beta = 2, .threshold = 1})), {real("*")}},
    {OP(hardtanh(x[0], {.min_val = -0.5})), {real("*")}},
    {OP(hardsigmoid(x[0])), {between(-4, 4, "*")}},
    {OP(hardswish(x[0])), {between(-4, 4, "*")}},
    {OP(mish(x[0])), {real("*")}},
    {OP(selu(x[0])), {real("*")}},
    {OP(prelu(x[0], x[1])), {real("*"), real("1")}},
    {OP(prelu(x[0], x[1])), {real("n c k"), real("c")}},
    {OP(glu(x[0], 1)), {real("n 4 k")}},
};

}  // namespace
}  // namespace ember::table
