#include "framework/nn/conv.hpp"

#include <array>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/nn/init.hpp"
#include "framework/ops/creation.hpp"

namespace ember::nn {
namespace {

constexpr std::array conv_names{"Conv1d", "Conv2d", "Conv3d"};
constexpr std::array transpose_names{"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"};

Shape weight_shape(int axes, std::int64_t in, std::int64_t out, const Spatial& kernel_size,
                   std::int64_t groups, bool transposed) {
  const char* name = (transposed ? transpose_names : conv_names)[axes - 1];
  if (groups < 1 || in < 0 || out < 0 || in % groups != 0 || out % groups != 0) {
    fail("{}: cannot divide in_channels {} and out_channels {} into {} groups", name, in, out,
         groups);
  }
  Shape shape = transposed ? Shape{in, out / groups} : Shape{out, in / groups};
  for (const std::int64_t extent : detail::per_axis(name, "kernel_size", kernel_size, axes, 1)) {
    shape.push_back(extent);
  }
  return shape;
}

template <class Options>
Variable empty_bias(std::int64_t channels, const Options& options) {
  return options.bias ? empty({channels}, {options.dtype, options.device}) : Variable();
}

void initialise(const Variable& weight, const Variable& bias) {
  const std::int64_t fan_in = weight.shape().slice(1, weight.dim()).numel();
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

}  // namespace

template <int Axes>
Conv<Axes>::Conv(std::int64_t in_channels, std::int64_t out_channels, const Spatial& kernel_size,
                 const ConvOptions& options)
    : weight(parameter("weight", empty(weight_shape(Axes, in_channels, out_channels, kernel_size,
                                                    options.groups, false),
                                       {options.dtype, options.device}))),
      bias(parameter("bias", empty_bias(out_channels, options))),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  initialise(weight, bias);
}

template <int Axes>
Variable Conv<Axes>::operator()(const Variable& x) const {
  constexpr std::array functions{conv1d, conv2d, conv3d};
  return with_hooks(
      [&](const Variable& in) { return functions[Axes - 1](in, weight, bias, options_); }, x);
}

template <int Axes>
ConvTranspose<Axes>::ConvTranspose(std::int64_t in_channels, std::int64_t out_channels,
                                   const Spatial& kernel_size, const ConvTransposeOptions& options)
    : weight(parameter("weight", empty(weight_shape(Axes, in_channels, out_channels, kernel_size,
                                                    options.groups, true),
                                       {options.dtype, options.device}))),
      bias(parameter("bias", empty_bias(out_channels, options))),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  initialise(weight, bias);
}

template <int Axes>
Variable ConvTranspose<Axes>::operator()(const Variable& x) const {
  constexpr std::array functions{conv_transpose1d, conv_transpose2d, conv_transpose3d};
  return with_hooks(
      [&](const Variable& in) { return functions[Axes - 1](in, weight, bias, options_); }, x);
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

}  // namespace ember::nn
