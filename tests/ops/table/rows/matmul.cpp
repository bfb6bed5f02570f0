#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows matmul_rows{
    {OP(matmul(x[0], x[1])), {real("n k"), real("k m")}},
    {OP(matmul(x[0], x[1])), {real("k"), real("k")}},
    {OP(matmul(x[0], x[1])), {real("* k"), real("k")}},
    {OP(matmul(x[0], x[1])), {real("k"), real("b k m")}},
    {OP(matmul(x[0], x[1])), {real("b n k"), real("k m")}},
    {OP(matmul(x[0], x[1])), {real("n k"), real("b k m")}},
    {OP(matmul(x[0], x[1])), {real("b n k"), real("b k m")}},
    {OP(matmul(x[0], x[1])), {real("b 1 n k"), real("2 k m")}},
    {OP(linear(x[0], x[1])), {real("n k"), real("m k")}},
    {OP(linear(x[0], x[1], x[2])), {real("* k"), real("m k"), real("m")}},
};

}  // namespace
}  // namespace ember::table
