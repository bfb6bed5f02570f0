#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows subscript_rows{
    {OP(x[0][{-1, NewAxis, Ellipsis, Slice(1, {}, 2)}]), {real("N * m")}},
    {OP(x[0][x[1]]), {real("N *"), ids("k j", "N")}},
    {OP(x[0][{0, Slice(1), x[1] - 1}]), {real("K m N"), ids("k", "N")}},
    {OP(x[0][x[1]]), {real("n m k"), mask("n m")}},
    {OP(x[0][{Ellipsis, x[1]}]), {real("n m k"), mask("m k")}},

    {UPDATE(y[{Slice(), 0}] = x[1]), {real("n M"), real("n")}, {}, /*mixes_devices=*/true},
    {UPDATE(y[Ellipsis] *= x[1]), {real("*"), real("*")}},
    {UPDATE(y[x[1]] = 0), {real("*"), mask("*")}},
    {UPDATE(y[x[1]] = x[2]), {real("N m"), ids("k", "N"), real("k m")}},
    {UPDATE(y[x[1]] = x[2]), {constant(real("N m")), ids("k 3", "N"), real("m")}},
    {UPDATE(y[x[1]] += x[2]), {real("N m"), ids("k", "N"), real("k m")}},
    {UPDATE(y[{Slice(1), x[1]}] -= x[2]), {real("m N"), ids("k", "N"), real("k")}},
    {UPDATE(y.t()[x[1]] *= x[2]), {real("n m"), mask("m n"), real("")}},
    {UPDATE(y[x[1]] /= x[2]), {real("n m"), mask("n"), positive("m")}},
    {UPDATE(y[x[1]] = y), {real("N m"), ids("N", "N")}},
    {UPDATE(y[x[1]] *= y[x[2]]), {real("N m"), ids("k", "N"), ids("k", "N")}},
};

}  // namespace
}  // namespace ember::table
