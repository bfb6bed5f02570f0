#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows arithmetic_rows{
    {OP(add(x[0], x[1])), {real("*"), real("*")}},
    {OP(add(x[0], x[1], {.alpha = -1.5})), {real("n 1 k"), real("m k")}},
    {OP(add_n({x[0]})), {real("*")}},
    {OP(add_n({x[0], x[1], x[2], x[0], x[3]})),
     {real("n 1 k"), real("m k"), real(""), real("m 1")}},
    {OP(add_n({x[0], x[1], x[2]})), {sparse("N K", 1), real("N K"), sparse("N K", 2)}},
    {OP(lerp(x[0], x[1], x[2])), {real("n 1"), real("n m"), real("m")}},
    {OP(lerp(x[0], x[1], 0.3)), {real("*"), real("*")}},
    {OP(sub(x[0], x[1])), {real("*"), real("*")}},
    {OP(sub(x[0], x[1], {.alpha = 2.5})), {real(""), real("*")}},
    {OP(mul(x[0], x[1])), {real("*"), real("*")}},
    {OP(mul(x[0], x[1])), {real("n 1"), real("m")}},
    {OP(mul(x[0], x[1])), {real("*"), constant(real("*"))}},
    {OP(mul(x[0], x[1])), {real("*"), ids("*", "5")}},
    {OP(div(x[0], x[1])), {real("*"), positive("*")}},
    {OP(div(x[0], x[1])), {real("m"), between(-2, -0.5, "n m")}},
    {OP(div(x[0], x[1], {.rounding_mode = Rounding::trunc})), {real("*"), positive("*")}},
    {OP(div(x[0], x[1], {.rounding_mode = Rounding::floor})), {real("*"), positive("*")}},
    {OP(floor_divide(x[0], x[1])), {real("*"), positive("*")}},
    {OP(remainder(x[0], x[1])), {real("*"), positive("*")}},
    {OP(remainder(x[0], x[1])), {real("n m"), between(-2, -0.5, "n 1")}},
    {OP(fmod(x[0], x[1])), {real("*"), positive("*")}},
    {OP(pow(x[0], x[1])), {positive("*"), real("*")}},
    {OP(pow(x[0], x[1])), {real("*"), ids("*", "4")}},
    {OP(Variables{pow(x[0], 0), pow(x[0], 1), pow(x[0], 2), pow(x[0], 3)}), {real("*")}},
    {OP(Variables{pow(x[0], 0.5), pow(x[0], -1), pow(x[0], -0.5), x[0].pow(1.75)}),
     {positive("*")}},
    {OP(pow(1.5, x[0])), {real("*")}},
    {OP(neg(x[0])), {real("*")}},
    {OP(abs(x[0])), {real("*")}},
    {OP(sign(x[0])), {real("*")}},
    {OP(square(x[0])), {real("*")}},
    {OP(floor(x[0])), {real("*")}},
    {OP(ceil(x[0])), {real("*")}},
    {OP(round(x[0])), {real("*")}},
    {OP(trunc(x[0])), {real("*")}},
    {OP(reciprocal(x[0])), {positive("*")}},
    {OP(x[0] + x[1] - 2), {real("*"), real("*")}},
    {OP(2 - x[0] * x[1] * 3), {real("*"), real("*")}},
    {OP(-x[0] / x[1] / 3), {real("*"), positive("*")}},
    {OP(Variables{3 / x[0], 3 % x[0], x[0] % 0.75}), {positive("*")}},
};

}  // namespace
}  // namespace ember::table
