#include <cmath>

#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows reduce_rows{
    {OP(sum(x[0])), {real("*")}},
    {OP(sum(x[0], -1)), {real("*")}},
    {OP(sum(x[0], {0, 2}, {.keepdim = true})), {real("n m k")}},
    {OP(mean(x[0])), {real("*")}},
    {OP(mean(x[0], 0)), {real("*")}},
    {OP(mean(x[0], 1, {.keepdim = true})), {real("n m k")}},
    {OP(prod(x[0])), {between(0.9, 1.1, "*")}},
    {OP(prod(x[0], 1)), {real("n 3 k")}},
    {OP(prod(masked_fill(x[0], x[1], 0), {0, 2})), {real("2 m 2"), mask("2 m 2")}},
    {OP(Variables{amax(x[0]), amin(x[0]), max(x[0]), min(x[0])}), {real("+")}},
    {OP(amax(x[0], {0, 2})), {real("N m K")}},
    {OP(amin(x[0], -1, {.keepdim = true})), {real("+")}},
    {OP(max(x[0], 0)), {real("+")}},
    {OP(min(x[0], 1, {.keepdim = true})), {real("n M k")}},
    {OP(logsumexp(x[0])), {real("*")}},
    {OP(logsumexp(x[0], {0, 2}, {.keepdim = true})), {real("n m k")}},
    {OP(var(x[0], {.correction = 0})), {real("*")}},
    {OP(var(x[0], 1)), {real("n m k")}},
    {OP(stddev(x[0])), {real("n m")}},
    {OP(stddev(x[0], 0, {.correction = 0.5, .keepdim = true})), {real("n m")}},
    {OP(vector_norm(x[0])), {real("*")}},
    {OP(vector_norm(x[0], -1, {.ord = 1})), {real("*")}},
    {OP(vector_norm(x[0], 0, {.ord = 3, .keepdim = true})), {real("*")}},
    {OP(vector_norm(x[0], 0, {.ord = -1.5})), {positive("+")}},
    {OP(vector_norm(x[0], 1, {.ord = INFINITY})), {real("n M")}},
    {OP(vector_norm(x[0], 1, {.ord = -INFINITY})), {real("n M")}},
    {OP(cumsum(x[0], -1)), {real("*")}},
    {OP(cumsum(x[0], 1)), {real("n m k")}},
    {OP(sort(x[0])), {real("*")}},
    {OP(sort(x[0], 1, {.descending = true})), {real("n m k")}},
    {OP(topk(x[0], 2, 0)), {real("5 n")}},
    {OP(topk(x[0], 1, -1, {.largest = false})), {real("+")}},
    {OP(outer(x[0], x[1])), {real("n"), real("m")}},
    {OP(normalize(x[0])), {real("n m")}},
    {OP(normalize(x[0], {.p = 3, .dim = 0})), {real("*")}},
    {OP(cosine_similarity(x[0], x[1], {.dim = -1})), {real("n 1 8"), real("m 8")}},
    {OP(softmax(x[0], -1)), {real("*")}},
    {OP(softmax(x[0], 1)), {real("n m k")}},
    {OP(log_softmax(x[0], -1)), {real("*")}},
    {OP(log_softmax(x[0], 0)), {real("n m k")}},
};

}  // namespace
}  // namespace ember::table
