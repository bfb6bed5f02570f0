// Convolution by its definition, for what cuDNN declines. A thread group sums each element.

#include "framework/backend/cuda/conv/direct.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"

namespace ember::detail::cuda {
namespace {

/// What one product joins: a channel of an image, a filter of the same group, and for each axis a
/// window, one of its taps, and the position under that.
struct ProductPlace {
  using Point = std::array<std::int64_t, max_window_axes>;

  std::int64_t image, group, filter, channel;
  Point window, tap, position;
};

template <class T>
struct DirectConvolution {
  using Extent = std::int64_t WindowAxis::*;
  using Point = ProductPlace::Point;

  /// Takes the last coordinate off a linear index.
  static __device__ std::int64_t pop(std::int64_t& index, std::int64_t extent) {
    const std::int64_t coordinate = index % extent;
    index /= extent;
    return coordinate;
  }

  __device__ Point pop(std::int64_t& index, Extent extent) const {
    Point point;
    for (int i = max_window_axes - 1; i >= 0; --i) point[i] = pop(index, plan.axes[i].*extent);
    return point;
  }

  [[nodiscard]] __device__ double read(const T* planes, std::int64_t plane, const Point& point,
                                       Extent extent) const {
    for (int i = 0; i < max_window_axes; ++i) plane = plane * (plan.axes[i].*extent) + point[i];
    return cast<double>(planes[plane]);
  }

  /// Padding counts as zeros.
  [[nodiscard]] __device__ double input_at(ProductPlace at) const {
    for (int i = 0; i < max_window_axes; ++i) {
      at.position[i] = plan.axes[i].position(at.window[i], at.tap[i]);
      if (at.position[i] < 0 || at.position[i] >= plan.axes[i].input) return 0;
    }
    return read(input, (at.image * plan.groups + at.group) * plan.channels + at.channel,
                at.position, &WindowAxis::input);
  }
  [[nodiscard]] __device__ double weight_at(const ProductPlace& at) const {
    return read(weight, (at.group * plan.filters + at.filter) * plan.channels + at.channel, at.tap,
                &WindowAxis::kernel);
  }
  [[nodiscard]] __device__ double output_at(const ProductPlace& at) const {
    return read(output, (at.image * plan.groups + at.group) * plan.filters + at.filter, at.window,
                &WindowAxis::output);
  }

  [[nodiscard]] __device__ double output_term(std::int64_t element, std::int64_t term) const {
    ProductPlace at = {};
    at.window = pop(element, &WindowAxis::output);
    at.filter = pop(element, plan.filters);
    at.group = pop(element, plan.groups);
    at.image = element;
    at.tap = pop(term, &WindowAxis::kernel);
    at.channel = term;
    return input_at(at) * weight_at(at);
  }

  [[nodiscard]] __device__ double input_term(std::int64_t element, std::int64_t term) const {
    ProductPlace at = {};
    at.position = pop(element, &WindowAxis::input);
    at.channel = pop(element, plan.channels);
    at.group = pop(element, plan.groups);
    at.image = element;
    at.tap = pop(term, &WindowAxis::kernel);
    at.filter = term;
    for (int i = 0; i < max_window_axes; ++i) {
      const WindowAxis& axis = plan.axes[i];
      const std::int64_t distance = at.position[i] - axis.position(0, at.tap[i]);
      at.window[i] = distance / axis.stride;
      if (distance < 0 || distance % axis.stride != 0 || at.window[i] >= axis.output) return 0;
    }
    return output_at(at) * weight_at(at);
  }

  [[nodiscard]] __device__ double weight_term(std::int64_t element, std::int64_t term) const {
    ProductPlace at = {};
    at.tap = pop(element, &WindowAxis::kernel);
    at.channel = pop(element, plan.channels);
    at.filter = pop(element, plan.filters);
    at.group = element;
    at.window = pop(term, &WindowAxis::output);
    at.image = term;
    return output_at(at) * input_at(at);
  }

  Convolution plan;
  const T* input;
  const T* weight;
  const T* output;
};

template <class T>
__global__ void direct_convolution_kernel(const __grid_constant__ DirectConvolution<T> convolution,
                                          Convolution::Unknown unknown, BlockReduce block,
                                          std::int64_t terms, T* result) {
  block.for_each_line([&](std::int64_t element, bool in_bounds) {
    double sum = 0;
    block.for_each_packet<1>(terms, [&](std::int64_t term, int /*count*/) {
      sum += unknown == Convolution::Unknown::output  ? convolution.output_term(element, term)
             : unknown == Convolution::Unknown::input ? convolution.input_term(element, term)
                                                      : convolution.weight_term(element, term);
    });
    sum = block.reduce(sum, Plus());
    if (in_bounds && block.rank() == 0) result[element] = cast<T>(sum);
  });
}

}  // namespace

void convolve_directly(Queue& queue, const Convolution& plan, Convolution::Unknown unknown,
                       const ConvolutionTensors& tensors) {
  const auto solve = [&](const Tensor& result, std::int64_t terms) {
    const BlockReduce block(result.numel(), terms, false);
    dispatch_floating("convolve", result.dtype(), [&]<class T>() {
      const DirectConvolution<T> convolution{plan, tensors.input.data<const T>(),
                                             tensors.weight.data<const T>(),
                                             tensors.output.data<const T>()};
      launch(queue, direct_convolution_kernel<T>, block.grid(), convolution, unknown, block, terms,
             result.data<T>());
    });
  };
  switch (unknown) {
    case Convolution::Unknown::output: return solve(tensors.output, plan.channels * plan.taps());
    case Convolution::Unknown::input: return solve(tensors.input, plan.filters * plan.taps());
    case Convolution::Unknown::weight: return solve(tensors.weight, plan.batch * plan.outputs());
  }
}

}  // namespace ember::detail::cuda
