#include <algorithm>
#include <array>

#include "framework/backend/cuda/runtime/cudnn_backend.hpp"
#include "framework/backend/gpu_settings.hpp"

namespace ember::detail::cuda {
namespace {

using Unknown = Convolution::Unknown;

/// Compiling a kernel takes about half a second, which fewer multiply-adds would never repay.
constexpr double least_work_to_compile = 0x1p24;

/// The same windows as cuDNN describes them. It derives their number from the two paddings, which
/// stay equal where they can. It has no negative padding, so it cannot leave out whole windows, as
/// an output padding that reaches the stride does.
std::optional<WindowAxis> for_cudnn(WindowAxis axis) {
  if (axis.kernel == 1) axis.dilation = 1;
  const std::int64_t least_after = axis.position(axis.output - 1, axis.kernel - 1) + 1 - axis.input;
  const auto fits = [&](std::int64_t after) {
    return after >= least_after && after - least_after < axis.stride;
  };
  axis.padding_after = fits(axis.padding) ? axis.padding : std::max<std::int64_t>(least_after, 0);
  if (!fits(axis.padding_after)) return std::nullopt;
  if (axis.output == 1) axis.stride = axis.padding_after - least_after + 1;
  const std::int64_t largest =
      std::max({axis.input, axis.stride, axis.padding, axis.padding_after, axis.span()});
  if (largest > cudnn_limit || axis.input + axis.padding + axis.padding_after > cudnn_limit)
    return std::nullopt;
  return axis;
}

/// The graph API's names for the parts of one direction.
struct DirectionNames {
  cudnnBackendDescriptorType_t operation;
  BackendDescriptor::Name alpha, beta, windows;
  std::array<BackendDescriptor::Name, 3> tensors;  ///< input, weight and output
};

/// In the order of `Unknown`.
constexpr std::array<DirectionNames, 3> direction_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
}};

struct ConvolutionGraph {
  [[nodiscard]] std::vector<std::int64_t> numbers() const {
    std::vector<std::int64_t> all{static_cast<std::int64_t>(unknown),
                                  static_cast<std::int64_t>(dtype),
                                  is_strict ? 1 : 0,
                                  plan.batch,
                                  plan.groups,
                                  plan.channels,
                                  plan.filters};
    for (const WindowAxis& axis : plan.axes) {
      all.insert(all.end(), {axis.input, axis.kernel, axis.stride, axis.padding, axis.padding_after,
                             axis.dilation});
    }
    return all;
  }

  [[nodiscard]] std::optional<CudnnPlan> build(cudnnHandle_t handle, std::int64_t room) const {
    const std::vector parts{tensor(plan.input_shape(), 1), tensor(plan.weight_shape(), 2),
                            tensor(plan.output_shape(), 3), windows()};
    if (!std::ranges::all_of(parts, &BackendDescriptor::is_accepted)) return std::nullopt;

    const DirectionNames& names = direction_names[static_cast<int>(unknown)];
    const BackendDescriptor operation(names.operation);
    for (int i = 0; i < 3; ++i) operation.set(names.tensors[i], parts[i]);
    operation.set(names.windows, parts.back());
    const auto factor = dtype == DType::float64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    operation.set(names.alpha, factor, 1, ScalingFactor(1, dtype).get());
    operation.set(names.beta, factor, 1, ScalingFactor(0, dtype).get());
    if (!operation.is_accepted()) return std::nullopt;
    return plan_operation(handle, operation, parts, filter(), room);
  }

  [[nodiscard]] BackendDescriptor tensor(const Shape& shape, std::int64_t id) const {
    BackendDescriptor made(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    made.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id);
    made.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(dtype));
    made.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
    made.set(CUDNN_ATTR_TENSOR_STRIDES, packed_strides(shape));
    made.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{16});
    return made;
  }

  /// cuDNN infers the groups from the tensors.
  [[nodiscard]] BackendDescriptor windows() const {
    const std::span<const WindowAxis> axes = cudnn_axes(plan.axes);
    BackendDescriptor made(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    made.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(widened(dtype)));
    made.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
    made.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{plan.rank});
    made.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, numbers_of(axes, &WindowAxis::padding));
    made.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, numbers_of(axes, &WindowAxis::padding_after));
    made.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, numbers_of(axes, &WindowAxis::dilation));
    made.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, numbers_of(axes, &WindowAxis::stride));
    return made;
  }

  [[nodiscard]] EngineFilter filter() const {
    std::vector barred{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
                       CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                       CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
    if (is_strict) barred.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    // Winograd's algorithm and the FFT let inputs under a masked tap disturb a result, which breaks
    // a causal convolution. Looking for such taps would make the host wait.
    if (unknown != Unknown::weight) {
      barred.insert(barred.end(),
                    {CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                     CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6,
                     CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13});
    }
    const double work = static_cast<double>(plan.output_shape().numel()) *
                        static_cast<double>(plan.channels * plan.taps());
    return {barred, work < least_work_to_compile};
  }

  Convolution plan;  ///< with 2 or 3 axes, each `for_cudnn`
  Unknown unknown;
  DType dtype;
  bool is_strict;  ///< it is float32, which tensor cores must not round to TF32
};

}  // namespace

bool cudnn_convolve(Queue& queue, const Convolution& plan, Unknown unknown,
                    const ConvolutionTensors& tensors) {
  const auto& [input, weight, output, bias] = tensors;
  const DType dtype = input.dtype();
  ConvolutionGraph graph{plan, unknown, dtype, dtype == DType::float32 && !allow_tf32()};
  for (WindowAxis& axis : graph.plan.axes) {
    const std::optional<WindowAxis> described = for_cudnn(axis);
    if (!described) return false;
    axis = *described;
  }
  graph.plan.rank = static_cast<int>(cudnn_axes(graph.plan.axes).size());

  // Tensor cores work on channels-last copies, which lie in the workspace.
  const std::int64_t room = std::max<std::int64_t>(
      usual_workspace_room, 2 * (input.numel() + output.numel()) * size_of(dtype));
  const std::array<void*, 3> pointers{input.bytes(), weight.bytes(), output.bytes()};
  return run_graph(
      queue, {GraphKind::convolution, graph.numbers(), room},
      [&](cudnnHandle_t handle, std::int64_t bytes) { return graph.build(handle, bytes); },
      pointers);
}

}  // namespace ember::detail::cuda
