#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows gather_rows{
    {OP(index_select(x[0], 0, x[1])), {real("N 9"), ids("k", "N")}},
    {OP(index_select(x[0], -1, x[1])), {real("* N"), ids("k", "N")}},
    {OP(index_add(x[0], 0, x[1], x[2])), {real("N 9"), ids("k", "N"), real("k 9")}},
    {OP(index_add(x[0], 1, x[1], x[2], {.alpha = -2})), {real("m N"), ids("k", "N"), real("m k")}},
    {OP(gather(x[0], 0, x[1])), {real("N m"), ids("k m", "N")}},
    {OP(gather(x[0], 1, x[1])), {real("3 N"), ids("2 k", "N")}},
    {OP(gather(x[0], 1, x[1], {.sparse_grad = true})), {real("m N"), ids("m k", "N")}},
    {OP(scatter(x[0], 0, x[1], x[2])), {real("N m"), ids("k m", "N"), real("k m")}},
    {OP(scatter(x[0], 1, x[1], x[2])), {real("3 N"), ids("2 k", "N"), real("4 k")}},
    {OP(scatter(x[0], 1, x[1], 0.5)), {real("m N"), ids("m k", "N")}},
    {OP(scatter_add(x[0], 0, x[1], x[2])), {real("N m"), ids("k m", "N"), real("k m")}},
    {OP(scatter_add(x[0], -1, x[1], x[2])), {real("m N"), ids("m k", "N"), real("m k")}},
    {OP(unique(x[0])), {real("*")}},
    {OP(unique_all(x[0], {.dim = 1}).values), {real("N m")}},
};

}  // namespace
}  // namespace ember::table
