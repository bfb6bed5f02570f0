#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

/// Three lengths that add up to the first extent of `data`. The second is 0.
Variable lengths_within(const Variable& data) {
  const std::int64_t half = data.size(0) / 2;
  return from_values<std::int64_t>({half, 0, data.size(0) - half}).to(data.device());
}

// clang-format off
const Rows indexing_rows{
    {OP(x[0][{x[1], x[2]}]), {real("N M *"), ids("k 1", "N"), ids("j", "M")}},
    {OP(x[0][{Slice(), x[1], x[2] - 1}]), {real("n N M"), ids("k", "N"), ids("k", "M")}},
    {OP(x[0][{x[1], Slice(), x[2]}]), {real("N m M"), ids("k", "N"), ids("k", "M")}},
    {OP(x[0][{x[1], NewAxis, x[2]}]), {real("n M"), mask("n"), ids("1", "M")}},
    {UPDATE(y[{x[1], x[2]}] = x[3]), {real("N M"), ids("k", "N"), ids("k", "M"), real("k")}},
    {UPDATE(y[{x[1], Slice(), x[2]}] += x[3]), {real("N m M"), ids("k", "N"), ids("k", "M"), real("k m")}},

    {OP(take_along_dim(x[0], x[1], 1)), {real("m N"), ids("1 k", "N")}},
    {OP(take_along_dim(x[0], x[1])), {real("N M"), ids("k j", "N")}},
    {OP(masked_select(x[0], x[1])), {real("* 9"), mask("9")}},
    {OP(masked_scatter(x[0], x[1], x[2])), {real("n m"), mask("m"), real("m n")}},
    {OP(unique_consecutive(x[0])), {real("3")}},
    {OP(unique_consecutive_all(x[0], {.dim = 1}).values), {real("4 3")}},
    {OP(bincount(x[0], {.weights = x[1]}).to(x[1].dtype())), {ids("K", "K"), real("K")}},

    {OP(scatter_reduce(x[0], 0, x[1], x[2], ScatterReduction::sum, {.include_self = false})), {real("N m"), ids("k m", "N"), real("k m")}},
    {OP(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduction::mean)), {real("m N"), ids("m k", "N"), real("m k")}},
    {OP(scatter_reduce(x[0], 0, x[1].expand({-1, 9}), x[2], ScatterReduction::mean, {.include_self = false})), {real("N 9"), ids("k 1", "N"), real("k 9")}},
    {OP(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduction::prod)), {real("m N"), ids("m 3", "N"), real("m 3")}},
    {OP(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduction::amax)), {real("m N"), ids("m k", "N"), real("m k")}},
    {OP(scatter_reduce(x[0], 0, x[1], x[2], ScatterReduction::amin, {.include_self = false})), {real("N 3"), ids("k 2", "N"), real("k 2")}},
    {OP(segment_reduce(x[0], SegmentReduction::sum, {.lengths = lengths_within(x[0])})), {real("n *")}},
    {OP(segment_reduce(x[0], SegmentReduction::mean, {.lengths = lengths_within(x[0]), .initial = 1})), {real("n m")}},
    {OP(segment_reduce(x[0], SegmentReduction::max, {.lengths = lengths_within(x[0]), .initial = -3})), {real("n m")}},
    {OP(segment_reduce(x[0], SegmentReduction::min, {.offsets = cumsum(lengths_within(x[0]), 0), .initial = 3})), {real("n")}},
    {OP(segment_reduce(x[0], SegmentReduction::prod, {.lengths = lengths_within(x[0])})), {real("5 m")}},

    {OP(unflatten(x[0], 0, {2, -1})), {real("6 *")}},
    {OP(movedim(x[0], {0, -1}, {1, 0})), {real("n m k")}},
    {OP(unfold(x[0], 0, 3, 1)), {real("6 *")}},
    {OP(unfold(x[0], -1, 2, 3)), {real("n 7")}},
    {OP(unfold(unfold(x[0], 1, 3, 2), 2, 2, 1)), {real("n 5 4")}},
    {OP(unfold(x[0], 0, 3, 1).slice(0, 1).t()), {real("6")}},
    {OP(meshgrid({x[0], x[1]}, {.indexing = GridIndexing::xy})), {real("n"), real("m")}},
    {OP(tensor_split(x[0], 3, -1)), {real("* n")}},
    {OP(tensor_split(x[0], {3, 1})), {real("n m")}},
    {OP(tile(x[0], {2})), {real("*")}},
    {OP(repeat_interleave(x[0], 2, -1)), {real("* n")}},
    {OP(repeat_interleave(x[0], x[1], 0)), {real("n m"), ids("n", "3")}},
    {OP(diag(x[0], -1)), {real("3")}},
    {OP(diag(x[0], 1)), {real("n m")}},
    {OP(diag_embed(x[0], 1, 2, 0)), {real("n 3")}},

    {UPDATE(y.masked_fill_(x[1], 0.5)), {real("* m"), mask("m")}},
    {UPDATE(y.index_add_(0, x[1], x[2])), {real("N 9"), ids("k", "N"), real("k 9")}},
    {UPDATE(y.t().index_add_(0, x[1], x[2], {.alpha = -2})), {real("m N"), ids("k", "N"), real("k m")}},
    {UPDATE(y.scatter_(1, x[1], x[2])), {real("m N"), ids("m k", "N"), real("m k")}},
    {UPDATE(y.scatter_(0, x[1], 0.5)), {real("N m"), ids("k m", "N")}},
    {UPDATE(y.scatter_add_(1, x[1], y)), {real("m N"), ids("m N", "N")}},
    {UPDATE(y.scatter_add_(1, x[1], x[2])), {constant(real("m N")), ids("m k", "N"), real("m k")}},
};

const Rows method_rows{
    {OP(x[0].to(Device::cpu(), DType::float64).type_as(x[0])), {real("*")}},
    {OP(x[0].expand_as(x[1])), {real("m"), constant(real("n m"))}, {}, /*mixes_devices=*/true},
    {OP(x[0].new_zeros(x[0].shape()) - x[0]), {real("*")}},
    {OP(x[0].sin() * x[0].cos()), {real("*")}},
    {OP(x[0].softmax(-1)), {real("*")}},
    {OP(x[0].log_softmax(0)), {real("*")}},
    {OP(x[0].masked_fill(x[1], 2)), {real("*"), mask("*")}},
    {OP(x[0].masked_fill(x[1].any(0) != x[1].all(0), 2)), {real("m"), mask("2 m")}},
    {OP(x[0].clamp(-1, 1)), {real("*")}},
    {OP(x[0].clamp(x[1], x[2])), {real("*"), constant(between(-1.5, -0.5, "*")), constant(between(0.5, 1.5, "*"))}},
    {OP(x[0].max()), {real("+")}},
    {OP(x[0].min()), {real("+")}},
    {OP(x[0].max(1)), {real("n M")}},
    {OP(x[0].min(0, {.keepdim = true})), {real("N m")}},
    {OP(x[0].gather(1, x[1])), {real("m N"), ids("m k", "N")}},
    {OP(x[0].topk(2)), {real("n 5")}},
    {OP(x[0].cumsum(0)), {real("*")}},
    {OP(x[0].chunk(2, 1)), {real("n 5")}},
    {OP(x[0].split(2)), {real("5 m")}},
    {OP(x[0].split({1, 4}, -1)), {real("n 5")}},
    {OP(x[0].repeat({2, 3})), {real("n m")}},
};
// clang-format on

}  // namespace
}  // namespace ember::table
