#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows instance_norm_rows{
    {OP(instance_norm(x[0], {.weight = x[1], .bias = x[2]})),
     {real("n c 9"), real("c"), real("c")}},
    {OP(instance_norm(x[0])), {real("n c 3 4")}},
    {OP(instance_norm(x[0], {x[1].detach(), x[2].detach(), x[3], {}, false})),
     {real("n c k"), constant(real("c")), constant(positive("c")), real("c")}},
};

}  // namespace
}  // namespace ember::table
