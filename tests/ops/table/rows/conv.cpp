#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows conv_rows{
    {OP(conv1d(x[0], x[1], x[2], {.padding = 1})), {real("n c W"), real("f c 3"), real("f")}},
    {OP(conv1d(x[0], x[1], {}, {.padding = Padding::same})), {real("c W"), real("2 c K")}},
    {OP(conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = 1, .groups = 2})),
     {real("n 4 H 3"), real("2 2 3 2"), real("2")}},
    {OP(conv3d(x[0], x[1], {}, {.dilation = {1, 2, 1}})), {real("n 1 2 4 W"), real("2 1 2 2 1")}},
    {OP(conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .output_padding = 1})),
     {real("n c W"), real("c f 3"), real("f")}},
    {OP(conv_transpose2d(x[0], x[1], x[2], {.padding = 1, .groups = 2, .dilation = 2})),
     {real("n 2 H 2"), real("2 2 2 3"), real("4")}},
    {OP(conv_transpose3d(x[0], x[1], {}, {.stride = {1, 2, 2}})),
     {real("c 2 1 W"), real("c 1 2 2 1")}},
};

}  // namespace
}  // namespace ember::table
