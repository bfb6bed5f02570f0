#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

Variable dropped(const Variable& x) {
  Generator same_each_time(3);
  return dropout(x, {.p = 0.25, .generator = &same_each_time});
}

const Rows rows{
    {OP(batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true})),
     {real("n c 3"), real("c"), real("c")}},
    {OP(batch_norm(x[0], x[1].detach(), x[2].detach(), {.weight = x[3]})),
     {real("n c"), constant(real("c")), constant(positive("c")), real("c")}},
    {OP(group_norm(x[0], 2, {.weight = x[1], .bias = x[2]})),
     {real("n 6 k"), real("6"), real("6")}},
    {OP(Variables{dropped(x[0]), dropout(x[0], {.training = false}) * 2}), {real("*")}},
    {OP(interpolate(x[0], {.scale_factor = {2, 1.5}})), {real("n c H 3")}},
    {OP(interpolate(x[0], {.size = {2, 5}, .mode = Interpolation::linear})), {real("n c H 3")}},
};

}  // namespace
}  // namespace ember::table
