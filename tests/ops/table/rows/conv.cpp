#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

/// The output and the gradients of the input and of the weight each sum the same products. Each
/// element of `results[by_filter]` takes part in one with each element of a filter.
template <int by_filter>
std::vector<std::int64_t> convolution_sums(const Variables& results) {
  const Variable& weight = results[2];
  const std::int64_t products = results[by_filter].numel() * (weight.numel() / weight.size(0));
  return {products / results[0].numel(), products / results[1].numel(), products / weight.numel()};
}

Row convolution(Operation operation, std::vector<Input> inputs) {
  return {.operation = operation, .inputs = std::move(inputs), .sum_lengths = convolution_sums<0>};
}

Row transposed_convolution(Operation operation, std::vector<Input> inputs) {
  return {.operation = operation, .inputs = std::move(inputs), .sum_lengths = convolution_sums<1>};
}

const Rows conv_rows{
    convolution(OP(conv1d(x[0], x[1], x[2], {.padding = 1})),
                {real("n c W"), real("f c 3"), real("f")}),
    convolution(OP(conv1d(x[0], x[1], {}, {.padding = Padding::same})),
                {real("c W"), real("2 c K")}),
    convolution(OP(conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = 1, .groups = 2})),
                {real("n 4 H 3"), real("2 2 3 2"), real("2")}),
    convolution(OP(conv3d(x[0], x[1], {}, {.dilation = {1, 2, 1}})),
                {real("n 1 2 4 W"), real("2 1 2 2 1")}),
    transposed_convolution(
        OP(conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .output_padding = 1})),
        {real("n c W"), real("c f 3"), real("f")}),
    transposed_convolution(
        OP(conv_transpose2d(x[0], x[1], x[2], {.padding = 1, .groups = 2, .dilation = 2})),
        {real("n 2 H 2"), real("2 2 2 3"), real("4")}),
    transposed_convolution(OP(conv_transpose3d(x[0], x[1], {}, {.stride = {1, 2, 2}})),
                           {real("c 2 1 W"), real("c 1 2 2 1")}),
};

}  // namespace
}  // namespace ember::table
