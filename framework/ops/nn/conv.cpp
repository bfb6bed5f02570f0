#include "framework/ops/conv.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/backend.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;
using Plan = const Convolution&;
using Unknown = Convolution::Unknown;

/// Runs a kernel. The Variable in the place of the unknown is undefined.
Variable compute(Plan plan, Unknown unknown, V input, V weight, V output, V bias) {
  V known = input.defined() ? input : output;
  const auto tensor = [&](V x, const Shape& shape) {
    return x.defined() ? value_of(x).tensor : Tensor::empty(shape, known.dtype(), known.device());
  };
  const ConvolutionTensors tensors{tensor(input, plan.input_shape()),
                                   tensor(weight, plan.weight_shape()),
                                   tensor(output, plan.output_shape()), tensor_or_none(bias)};
  backend_for(known.device()).convolve(plan, unknown, tensors);
  return Variable(unknown == Unknown::output  ? tensors.output
                  : unknown == Unknown::input ? tensors.input
                                              : tensors.weight);
}

Variable gradient_of_bias(V g) {
  Shape channels{g.size(1)};
  while (channels.size() < g.dim() - 1) channels.push_back(1);
  return reshape(sum_to(g, channels), {g.size(1)});
}

// Each of the next three is linear in both its tensors, and has the other two as its derivatives.

Variable conv_backward_data(const char* name, Plan plan, V output, V weight, V bias = {});
Variable conv_backward_weight(const char* name, Plan plan, V input, V output);

Variable conv_forward(const char* name, Plan plan, V input, V weight, V bias = {}) {
  const auto of_input = [=](V g, V w) { return conv_backward_data(name, plan, g, w); };
  const auto of_weight = [=](V g, V x) { return conv_backward_weight(name, plan, x, g); };
  return record(name, compute(plan, Unknown::output, input, weight, {}, bias),
                wrt(input, of_input, weight), wrt(weight, of_weight, input),
                wrt(bias, gradient_of_bias));
}

Variable conv_backward_data(const char* name, Plan plan, V output, V weight, V bias) {
  const auto of_output = [=](V g, V w) { return conv_forward(name, plan, g, w); };
  const auto of_weight = [=](V g, V y) { return conv_backward_weight(name, plan, g, y); };
  return record(name, compute(plan, Unknown::input, {}, weight, output, bias),
                wrt(output, of_output, weight), wrt(weight, of_weight, output),
                wrt(bias, gradient_of_bias));
}

Variable conv_backward_weight(const char* name, Plan plan, V input, V output) {
  const auto of_input = [=](V g, V y) { return conv_backward_data(name, plan, y, g); };
  const auto of_output = [=](V g, V x) { return conv_forward(name, plan, x, g); };
  return record(name, compute(plan, Unknown::weight, input, {}, output, {}),
                wrt(input, of_input, output), wrt(output, of_output, input));
}

void check_compatible(const char* name, const char* argument, const Tensor& input, V other) {
  check_same_device(name, input, dense(name, other));
  if (!is_floating(input.dtype()) || other.dtype() != input.dtype()) {
    fail("{}: expected floats of one dtype, but the input is {} and the {} is {}", name,
         input.dtype(), argument, other.dtype());
  }
}

/// A plan with all but its axes.
Convolution checked_plan(const char* name, int rank, V x, V weight, V bias, std::int64_t groups,
                         bool transposed) {
  const Tensor& input = dense(name, x);
  check_compatible(name, "weight", input, weight);
  if (bias.defined()) check_compatible(name, "bias", input, bias);
  check_spatial_rank(name, input.shape(), rank);
  if (weight.dim() != rank + 2) {
    fail("{}: the weight has shape {}; expected {} dimensions", name, weight.shape(), rank + 2);
  }
  if (groups < 1 || weight.size(0) % groups != 0) {
    fail("{}: groups is {}; expected a positive divisor of the first extent of the weight {}", name,
         groups, weight.shape());
  }
  std::int64_t grouped = 0;
  if (__builtin_mul_overflow(groups, weight.size(1), &grouped)) {
    fail("{}: {} groups of {} channels overflow a 64-bit integer", name, groups, weight.size(1));
  }
  const std::int64_t in = transposed ? weight.size(0) : grouped;
  const std::int64_t out = transposed ? grouped : weight.size(0);
  if (const std::int64_t found = input.size(-rank - 1); found != in) {
    fail("{}: the input {} has {} channels, but the weight {} with groups {} takes {}", name,
         input.shape(), found, weight.shape(), groups, in);
  }
  if (bias.defined() && bias.shape() != Shape{out}) {
    fail("{}: the weight {} with groups {} needs a bias of shape {}, but got {}", name,
         weight.shape(), groups, Shape{out}, bias.shape());
  }
  return {.batch = x.dim() == rank + 2 ? x.size(0) : 1,
          .groups = groups,
          .channels = weight.size(1),
          .filters = weight.size(0) / groups,
          .rank = rank};
}

/// Axis `i` of `rank`, without its extents.
WindowAxis window_of(const char* name, int rank, int i, V weight, const Spatial& stride,
                     const Spatial& padding, const Spatial& dilation) {
  const std::int64_t zeros = per_axis(name, "padding", padding, rank, 0)[i];
  return {.kernel = weight.size(2 + i),
          .stride = per_axis(name, "stride", stride, rank, 1)[i],
          .padding = zeros,
          .padding_after = zeros,
          .dilation = per_axis(name, "dilation", dilation, rank, 1)[i]};
}

Variable convolve(const char* name, int rank, V x, V weight, V bias, const ConvOptions& options) {
  if (is_autocast_enabled()) {
    const AutocastOperands cast;
    return convolve(name, rank, cast(x), cast.weight(weight), cast.weight(bias), options);
  }
  const ProfileOperation profiled(name);
  Convolution plan = checked_plan(name, rank, x, weight, bias, options.groups, false);
  for (int i = 0; i < rank; ++i) {
    const int dim = x.dim() - rank + i;
    WindowAxis axis =
        window_of(name, rank, i, weight, options.stride, options.padding.numbers, options.dilation);
    axis.input = x.size(dim);
    if (options.padding.same) axis = with_same_padding(name, dim, axis);
    plan.axes[max_window_axes - rank + i] = slide(name, dim, axis);
  }
  if (x.dim() == rank + 2) return conv_forward(name, plan, x, weight, bias);
  return squeeze(conv_forward(name, plan, unsqueeze(x, 0), weight, bias), 0);
}

Variable convolve_transposed(const char* name, int rank, V x, V weight, V bias,
                             const ConvTransposeOptions& options) {
  if (is_autocast_enabled()) {
    const AutocastOperands cast;
    return convolve_transposed(name, rank, cast(x), cast.weight(weight), cast.weight(bias),
                               options);
  }
  const ProfileOperation profiled(name);
  Convolution plan = checked_plan(name, rank, x, weight, bias, options.groups, true);
  const Spatial spare = per_axis(name, "output_padding", options.output_padding, rank, 0);
  for (int i = 0; i < rank; ++i) {
    const int dim = x.dim() - rank + i;
    WindowAxis axis =
        window_of(name, rank, i, weight, options.stride, options.padding, options.dilation);
    axis.output = x.size(dim);
    plan.axes[max_window_axes - rank + i] = slide_transposed(name, dim, axis, spare[i]);
  }
  if (x.dim() == rank + 2) return conv_backward_data(name, plan, x, weight, bias);
  return squeeze(conv_backward_data(name, plan, unsqueeze(x, 0), weight, bias), 0);
}

}  // namespace

Variable conv1d(const Variable& x, const Variable& weight, const Variable& bias,
                const ConvOptions& options) {
  return convolve("conv1d", 1, x, weight, bias, options);
}

Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias,
                const ConvOptions& options) {
  return convolve("conv2d", 2, x, weight, bias, options);
}

Variable conv3d(const Variable& x, const Variable& weight, const Variable& bias,
                const ConvOptions& options) {
  return convolve("conv3d", 3, x, weight, bias, options);
}

Variable conv_transpose1d(const Variable& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}

Variable conv_transpose2d(const Variable& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}

Variable conv_transpose3d(const Variable& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose3d", 3, x, weight, bias, options);
}

}  // namespace ember
