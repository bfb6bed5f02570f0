#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows compare_rows{
    {OP(maximum(x[0], x[1])), {real("*"), real("*")}},
    {OP(minimum(x[0], x[1])), {real("n 1"), real("m")}},
    {OP(Variables{maximum(x[0], 0.5), minimum(0.5, x[0])}), {real("*")}},
    {OP(Variables{max(x[0], x[1]), min(x[0], x[1])}), {real("*"), real("*")}},
    {OP(Variables{clamp(x[0], -1, 1), clamp(x[0], 0.5), clamp(x[0], {}, 0.5)}), {real("*")}},
    {OP(where(x[0], x[1], x[2])), {mask("*"), real("*"), real("*")}},
    {OP(where(x[0], 2, x[1])), {mask("n 1"), real("m")}},
    {OP(masked_fill(x[0], x[1], 3)), {real("* m"), mask("m")}},
};

}  // namespace
}  // namespace ember::table
