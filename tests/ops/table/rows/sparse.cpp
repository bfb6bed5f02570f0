#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows sparse_rows{
    {OP(sparse_coo(x[0], x[1], {5, 5, x[1].size(1)})), {ids("2 n", "5"), real("n w")}},
    {OP(coalesce(x[0])), {sparse("n m", 1)}},
    {OP(to_dense(x[0])), {sparse("n m k", 2)}},
    {OP(values(coalesce(x[0]))), {sparse("n m", 2)}},
    {OP(x[0].clone()), {sparse("n m", 1)}},
    {OP(add(x[0], x[1], {.alpha = 2})), {sparse("n m", 1), sparse("n m", 1)}},
    {OP(x[0] - x[1]), {sparse("n m k", 1), sparse("n m k", 2)}},
    {OP(Variables{x[0] + x[1], x[1] - x[0]}), {sparse("n m", 1), real("n m")}},
    {OP(Variables{x[0] * 3, 0.5 * x[0]}), {sparse("n m", 2)}},
    {OP(to_sparse(x[0], 1)), {positive("n m")}},
    {OP(Variables{to_sparse(x[0], 1), to_sparse(x[0], 3)}), {sparse("n m k", 2)}},
    {OP(to_csr(x[0]).values), {sparse("n m", 1)}},
    {OP(sparse_csr(cat({x[0], full({1}, x[1].numel(), {.device = x[0].device()})}), x[1], x[2],
                   {x[0].numel(), 5})),
     {offsets("B", "n"), ids("n", "5"), real("n")}},
    {OP(x[0] * x[1]), {sparse("n m k", 1), sparse("n m k", 2)}},
    {OP(x[0] * x[1]), {sparse("n 1 k", 2), real("2 1 m k")}},
    {OP(Variables{x[0] / 3, x[0] / x[1]}), {sparse("n m", 1), positive("m")}},
    {OP(Variables{tanh(x[0]), sin(x[0]), pow(x[0], 3), leaky_relu(x[0]), elu(x[0]), relu6(x[0])}),
     {sparse("n m", 1)}},
    {OP(Variables{sum(x[0]), sum(x[0], 0), sum(x[0], {1, 2}, {.keepdim = true})}),
     {sparse("n m k", 2)}},
    {OP(mean(x[0], 1)), {sparse("n M", 2)}},
    {OP(Variables{vector_norm(x[0]), vector_norm(x[0], {0, 2}, {.ord = 3})}), {sparse("n m k", 2)}},
    {OP(Variables{transpose(x[0], 0, 2), permute(x[0], {0, 2, 1})}), {sparse("n m k", 1)}},
    {OP(index_select(x[0], 1, x[1])), {sparse("n M", 2), ids("k", "M")}},
    {OP(cat({x[0], x[1]}, 1)), {sparse("n m", 1), sparse("n k", 2)}},
    {OP(matmul(x[0], x[1])), {sparse("n k", 2), real("k m")}},
    {OP(matmul(x[0], x[1])), {real("2 n k"), sparse("k m", 1)}},
    {OP(linear(x[0], x[1], x[2])), {sparse("n k", 2), real("m k"), real("m")}},
    {OP(matmul(x[0], x[1])), {sparse("n 5", 2), sparse("5 m", 2)}},
    {OP(matmul(x[0], x[1])), {sparse("n k", 1), sparse("k m", 2)}},
    {OP(matmul(x[0], x[1])), {sparse("n k", 2), sparse("k m", 1)}},
    {OP(matmul(x[0], x[1])), {sparse("n k", 1), sparse("k m", 1)}},
    {OP(sampled_addmm(x[0], x[1], x[2])), {sparse("n m", 2), real("n k"), real("k m")}},
    {OP(sampled_addmm(x[0], x[1], x[2], {.beta = 0.5, .alpha = -2})),
     {sparse("n m", 1), real("b 2 n 3"), real("b 2 3 m")}},
    {OP(softmax(x[0], 1)), {sparse("n m", 2)}},
    {OP(Variables{softmax(x[0], 0), softmax(x[0], 1)}), {sparse("n m", 1)}},
    {OP(Variables{log_softmax(x[0], 0), log_softmax(x[0], 2)}), {sparse("n m k", 2)}},
    {UPDATE(y += x[1]), {sparse("n m", 1), real("n m")}},
    {UPDATE(y += x[1]), {real("n m"), sparse("n m", 1)}},
    {UPDATE(y -= x[1]), {sparse("n m", 2), sparse("n m", 1)}},
    {UPDATE(y *= 3), {sparse("n m", 1)}},
};

}  // namespace
}  // namespace ember::table
