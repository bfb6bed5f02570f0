#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

// The padding lets these windows fit any extent but 0.

const Input line = real("n c W");
const Input image = real("n 2 H W");
const Input clip = real("2 3 H W");

/// Indices into the four elements that each channel's result has at least.
const Input places1d = ids("n c 2", "4");
const Input places2d = ids("c 1 W", "4");
const Input places3d = ids("n 2 1 2 W", "4");

const Rows pool_rows{
    {OP(max_pool1d(x[0], 3, {.stride = 1, .padding = 2})), {line}},
    {OP(max_pool2d(x[0], 3, {.stride = 2, .padding = 1})), {image}},
    {OP(max_pool3d(x[0], 2, {.dilation = {2, 1, 1}, .ceil_mode = true})), {clip}},
    {OP(max_pool1d_with_indices(x[0], 2, {.padding = 1})), {line}},
    {OP(max_pool2d_with_indices(x[0], {1, 2}, {.ceil_mode = true})), {image}},
    {OP(max_pool3d_with_indices(x[0], {2, 1, 1}, {.stride = 1})), {clip}},
    {OP(avg_pool1d(x[0], 5, {.stride = 1, .padding = 2, .count_include_pad = false})), {line}},
    {OP(avg_pool2d(x[0], {4, 5}, {.stride = {2, 3}, .padding = {2, 3}, .ceil_mode = true})),
     {image}},
    {OP(avg_pool3d(x[0], 2, {.padding = 1, .divisor_override = 3})), {clip}},
    {OP(sum_pool1d(x[0], 1, {.stride = 9})), {line}},
    {OP(sum_pool2d(x[0], 2, {.ceil_mode = true})), {image}},
    {OP(sum_pool3d(x[0], 3, {.stride = 2, .padding = 1})), {clip}},
    {OP(adaptive_max_pool1d(x[0], 3)), {line}},
    {OP(adaptive_max_pool2d(x[0], 1)), {image}},
    {OP(adaptive_max_pool3d(x[0], {2, 1, 3})), {clip}},
    {OP(adaptive_max_pool1d_with_indices(x[0], 1)), {line}},
    {OP(adaptive_max_pool2d_with_indices(x[0], {2, 3})), {image}},
    {OP(adaptive_max_pool3d_with_indices(x[0], 2)), {clip}},
    {OP(adaptive_avg_pool1d(x[0], 4)), {line}},
    {OP(adaptive_avg_pool2d(x[0], 1)), {image}},
    {OP(adaptive_avg_pool3d(x[0], {2, 3, 1})), {clip}},
    {OP(max_unpool1d(x[0], x[1], 2)), {real("n c 2"), places1d}},
    {OP(max_unpool2d(x[0], x[1], 2)), {real("c 1 W"), places2d}},
    {OP(max_unpool3d(x[0], x[1], {1, 2, 2}, {.stride = {1, 2, 1}})), {real("n 2 1 2 W"), places3d}},
};

}  // namespace
}  // namespace ember::table
