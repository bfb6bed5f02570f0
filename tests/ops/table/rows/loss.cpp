#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows loss_rows{
    {OP(cross_entropy(x[0], x[1])), {real("n C"), ids("n", "C")}},
    {OP(cross_entropy(x[0], x[1], {.reduction = Reduction::sum})), {real("C"), ids("", "C")}},
    {OP(cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 1, .label_smoothing = 0.25})),
     {real("n C k"), ids("n k", "C"), constant(positive("C"))}},
    {OP(cross_entropy(x[0], x[1], {.ignore_index = 0, .reduction = Reduction::none})),
     {real("n C k"), ids("n k", "C")}},
    {OP(cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 0, .label_smoothing = 0.125})),
     {real("n C 4 7"), ids("n 4 7", "C"), constant(positive("C"))}},
    {OP(cross_entropy(x[0], x[1])), {real("n C"), between(0, 1, "n C")}},
    {OP(cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.25})),
     {real("n C k"), between(0, 1, "n C k"), constant(positive("C"))}},
    {OP(nll_loss(x[0], x[1])), {real("n C"), ids("n", "C")}},
    {OP(nll_loss(x[0], x[1], {.reduction = Reduction::none})), {real("C"), ids("", "C")}},
    {OP(nll_loss(x[0], x[1], {.weight = x[2], .ignore_index = 1})),
     {real("n C k"), ids("n k", "C"), constant(positive("C"))}},
    {OP(binary_cross_entropy_with_logits(x[0], x[1])), {real("*"), between(0, 1, "*")}},
    {OP(binary_cross_entropy_with_logits(
         x[0], x[1], {.weight = x[2], .reduction = Reduction::none, .pos_weight = x[3]})),
     {real("n k"), between(0, 1, "n k"), positive("n 1"), positive("k")}},
    {OP(mse_loss(x[0], x[1])), {real("* k"), real("k")}},
    {OP(l1_loss(x[0], x[1], {.reduction = Reduction::sum})), {real("*"), real("*")}},
    {OP(huber_loss(x[0], x[1], {.reduction = Reduction::none, .delta = 0.75})),
     {real("*"), real("*")}},
    {OP(smooth_l1_loss(x[0], x[1], {.beta = 0.75})), {real("*"), real("*")}},
    {OP(binary_cross_entropy(x[0], x[1], {.weight = x[2]})),
     {between(0.1, 0.9, "* k"), between(0, 1, "* k"), positive("k")}},
    {OP(kl_div(x[0], x[1], {.reduction = KlReduction::batchmean})), {real("N k"), positive("N k")}},
    {OP(kl_div(x[0], x[1], {.reduction = KlReduction::none, .log_target = true})),
     {real("*"), real("*")}},
};

}  // namespace
}  // namespace ember::table
