#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows rearrange_rows{
    {OP(flip(x[0], {0, -1})), {real("n k m")}},
    {OP(flip(x[0], {})), {real("*")}},
    {OP(roll(x[0], {1, -5}, {0, 1})), {real("n m")}},
    {OP(roll(x[0], 3)), {real("*")}},
    {OP(repeat(x[0], {2, 1, 3})), {real("n m")}},
    {OP(tril(x[0])), {real("* n m")}},
    {OP(triu(x[0], 1)), {real("n m")}},
    {OP(diagonal(x[0], 1, -1, 0)), {real("n k m")}},
    {UPDATE(diagonal(y) *= x[1]), {real("n n"), real("n")}},
    {OP(pad(x[0], {1, 2, -1, 3}, {.value = 0.5})), {real("N m")}},
    {OP(pad(x[0], {2, 1, 3, -1}, {.mode = PadMode::reflect})), {real("n 4 3")}},
    {OP(pad(x[0], {4, 1, 0, 2}, {.mode = PadMode::replicate})), {real("n M K")}},
    {OP(pad(x[0], {3, 1, -1, 2}, {.mode = PadMode::circular})), {real("n 4 3")}},
};

}  // namespace
}  // namespace ember::table
