#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

Variable dropped(const Variable& x) {
  Generator same_each_time(3);
  return dropout(x, {.p = 0.25, .generator = &same_each_time});
}

Variable attend_dropping(const Variable& query, const Variable& key, const Variable& value) {
  Generator same_each_time(3);
  return scaled_dot_product_attention(query, key, value,
                                      {.dropout_p = 0.25, .generator = &same_each_time});
}

const Rows layers_rows{
    {OP(scaled_dot_product_attention(x[0], x[1], x[2])),
     {real("n 5 e"), real("n k e"), real("n k 3")}},
    {OP(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .causal_offset = 1})),
     {real("q 4"), real("2 5 4"), real("5 v")}},
    {OP(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .scale = 0.75})),
     {real("n 1 3"), real("n k 3"), real("n k 3"), real("k")}},
    {OP(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]})),
     {real("n 1 E"), real("n k E"), real("n k E"), real("k")}},
    {OP(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .enable_gqa = true})),
     {real("n 4 3 2"), real("n 2 3 2"), real("n 2 3 2"), mask("n 4 3 3")}},
    {OP(attend_dropping(x[0], x[1], x[2])), {real("n 5 3"), real("5 3"), real("n 5 3")}},
    {OP(layer_norm(x[0], {2, 5}, {.weight = x[1], .bias = x[2]})),
     {real("* 2 5"), real("2 5"), real("2 5")}},
    {OP(layer_norm(x[0], 9)), {real("n 9")}},
    {OP(rms_norm(x[0], {x[0].size(-1)}, {.weight = x[1], .eps = 0.01})), {real("n k"), real("k")}},
    {OP(batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true})),
     {real("9 c"), real("c"), real("c")}},
    {OP(batch_norm(x[0], x[1].detach(), x[2].detach(), {.bias = x[3]})),
     {real("n c k"), constant(real("c")), constant(positive("c")), real("c")}},
    {OP(group_norm(x[0], 2, {.weight = x[1], .bias = x[2]})),
     {real("n 12"), real("12"), real("12")}},
    {OP(batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true})),
     {real("n c 3"), real("c"), real("c")}},
    {OP(batch_norm(x[0], x[1].detach(), x[2].detach(), {.weight = x[3]})),
     {real("n c"), constant(real("c")), constant(positive("c")), real("c")}},
    {OP(group_norm(x[0], 2, {.weight = x[1], .bias = x[2]})),
     {real("n 6 k"), real("6"), real("6")}},
    {OP(Variables{dropped(x[0]), dropout(x[0], {.training = false}) * 2}), {real("*")}},
    {OP(interpolate(x[0], {.scale_factor = {2, 1.5}})), {real("n c H 3")}},
    {OP(interpolate(x[0], {.size = {2, 5}, .mode = Interpolation::linear})), {real("n c H 3")}},
    {OP(interpolate(x[0], {.scale_factor = 2, .mode = Interpolation::linear})), {real("n 3 H W")}},
    {OP(interpolate(x[0], {.size = {2, 5}, .mode = Interpolation::cubic})), {real("n c H 3")}},
    {OP(interpolate(x[0], {.size = 2, .mode = Interpolation::cubic, .antialias = true})),
     {real("n c H 7")}},
};

}  // namespace
}  // namespace ember::table
