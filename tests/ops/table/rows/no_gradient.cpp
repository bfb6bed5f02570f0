// Operations without a gradient. Each scales or picks from an input, so that its row has one.

#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

// clang-format off
const Rows no_gradient_rows{
    {OP(x[0] * searchsorted(cumsum(x[1], 0), x[2])), {real("n"), ids("m", "3"), ids("n", "9")}},
    {OP(x[0] * bucketize(x[2], cumsum(x[1], 0), {.right = true})), {real("*"), ids("5", "3"), ids("*", "9")}},
    {OP(x[0] * (histc(x[1].to(DType::float64), {.bins = 4, .min = 0, .max = 8}) > 0)), {real("4"), ids("n", "7")}},
    {OP(x[0][{tril_indices(4, 3, 0, {.device = x[0].device()})[0], triu_indices(3, 4, 0, {.device = x[0].device()})[1]}]), {real("4 4 *")}},
    {OP(x[0] * ((x[1] & x[2]) | (x[1] ^ ~x[2]))), {real("*"), ids("*", "9"), ids("*", "9")}},
    {OP(x[0] * ((x[1] << x[2]) >> 1)), {real("*"), ids("*", "9"), ids("*", "3")}},
};
// clang-format on

}  // namespace
}  // namespace ember::table
