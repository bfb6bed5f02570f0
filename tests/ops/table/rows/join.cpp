#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows join_rows{
    {OP(cat({x[0], x[1]})), {real("n k"), real("m k")}},
    {OP(cat({x[0], x[1], x[2]}, -1)), {real("* n"), constant(real("* 2")), real("* m")}},
    {OP(stack({x[0], x[1]}, -1)), {real("*"), real("*")}},
    {OP(split(x[0], 2, 1)), {real("n 5")}},
    {OP(split(x[0], 2)[1]), {real("5 n")}},
    {OP(chunk(x[0], 2)), {real("n m")}},
    {OP(unbind(x[0], 1)), {real("n 3 k")}},
};

}  // namespace
}  // namespace ember::table
