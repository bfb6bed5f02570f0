#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows rows{
    {OP(cross_entropy(x[0], x[1])), {real("n C"), ids("n", "C")}},
    {OP(cross_entropy(x[0], x[1], {.reduction = Reduction::sum})), {real("C"), ids("", "C")}},
    {OP(cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 1, .label_smoothing = 0.25})),
     {real("n C k"), ids("n k", "C"), constant(positive("C"))}},
    {OP(cross_entropy(x[0], x[1], {.ignore_index = 0, .reduction = Reduction::none})),
     {real("n C k"), ids("n k", "C")}},
    {OP(cross_entropy(x[0], x[1])), {real("n C"), between(0, 1, "n C")}},
    {OP(cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.25})),
     {real("n C k"), between(0, 1, "n C k"), constant(positive("C"))}},
};

}  // namespace
}  // namespace ember::table
