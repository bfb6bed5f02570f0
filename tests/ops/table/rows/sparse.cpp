#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows rows{
    {OP(sparse_coo(x[0], x[1], {5, 5, x[1].size(1)})), {ids("2 n", "5"), real("n w")}},
    {OP(coalesce(x[0])), {sparse("n m", 1)}},
    {OP(to_dense(x[0])), {sparse("n m k", 2)}},
    {OP(values(coalesce(x[0]))), {sparse("n m", 2)}},
    {OP(x[0].clone()), {sparse("n m", 1)}},
    {OP(add(x[0], x[1], {.alpha = 2})), {sparse("n m", 1), sparse("n m", 1)}},
    {OP(x[0] - x[1]), {sparse("n m k", 1), sparse("n m k", 2)}},
    {OP(Variables{x[0] + x[1], x[1] - x[0]}), {sparse("n m", 1), real("n m")}},
    {OP(Variables{x[0] * 3, 0.5 * x[0]}), {sparse("n m", 2)}},
    {UPDATE(y += x[1]), {real("n m"), sparse("n m", 1)}},
    {UPDATE(y -= x[1]), {sparse("n m", 2), sparse("n m", 1)}},
    {UPDATE(y *= 3), {sparse("n m", 1)}},
};

}  // namespace
}  // namespace ember::table
