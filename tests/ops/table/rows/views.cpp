#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows views_rows{
    {OP(reshape(x[0], {x[0].size(1), x[0].size(0)})), {real("n m")}},
    {OP(reshape(x[0].t(), {-1})), {real("n m")}},
    {OP(view(x[0].contiguous(), {1, x[0].numel()})), {real("*")}},
    {OP(flatten(x[0])), {real("*")}},
    {OP(flatten(x[0], 1, 2)), {real("n m k 2")}},
    {OP(Variables{squeeze(x[0]), squeeze(x[0], {0, -1})}), {real("1 * 1")}},
    {OP(unsqueeze(x[0], -1)), {real("*")}},
    {OP(expand(x[0], {2, -1, 3, -1})), {real("n 1 m")}},
    {OP(permute(x[0], {2, 0, 1})), {real("n m k")}},
    {OP(transpose(x[0], 0, -1)), {real("*")}},
    {OP(select(x[0], 1, -2)), {real("n M k")}},
    {OP(x[0][1]), {real("N *")}},
    {OP(slice(x[0], -1, 1, {}, 2)), {real("n m")}},
    {OP(narrow(x[0], 1, 1, 2)), {real("n 4 k")}},
};

}  // namespace
}  // namespace ember::table
