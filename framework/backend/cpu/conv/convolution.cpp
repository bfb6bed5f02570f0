// The dtypes and layouts of a convolution.

#include "framework/backend/cpu/conv/convolution.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "framework/backend/common/convolution_results.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/conv/route.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/fuser.hpp"

namespace ember::detail::cpu {
namespace {

using Unknown = Convolution::Unknown;

/// Tensors that are not contiguous go through in slices of about this many elements.
constexpr std::int64_t slice_elements = 1 << 21;

/// The same convolution with its last axis as long as can be, since vectors run along that one.
Convolution simplified(Convolution plan) {
  std::array<WindowAxis, max_window_axes> axes;
  int first = max_window_axes;
  for (int i = max_window_axes - 1; i >= 0; --i) {
    WindowAxis axis = plan.axes[i];
    if (axis.kernel == 1) axis.dilation = 1;
    if (is_pointwise(axis) && axis.input == 1) continue;
    if (first < max_window_axes && is_pointwise(axis) && is_pointwise(axes[first])) {
      axes[first].output = axes[first].input *= axis.input;
    } else {
      axes[--first] = axis;
    }
  }
  plan.axes = axes;
  plan.rank = max_window_axes;
  return plan;
}

const Tensor& known_of(Unknown unknown, const ConvolutionTensors& tensors) {
  return unknown == Unknown::output ? tensors.input : tensors.output;
}

const Tensor& result_of(Unknown unknown, const ConvolutionTensors& tensors) {
  return unknown == Unknown::output ? tensors.output : tensors.input;
}

Tensor widened_bias(const Tensor& bias) {
  return bias.defined() ? contiguous(bias, widened(bias.dtype())) : bias;
}

/// Takes contiguous tensors of S, but for the bias and an unknown weight, which are widened.
template <class S, class T = Widened<S>>
void convolve_contiguous(const Convolution& plan, Unknown unknown,
                         const ConvolutionTensors& tensors, const BoundEpilogue& epilogue) {
  const auto& [input, weight, output, bias] = tensors;
  if (unknown == Unknown::weight)
    return backward_weight(plan, input.data<S>(), output.data<S>(), weight.data<T>());
  Route<S>(plan, unknown, weight.data<S>())
      .run(known_of(unknown, tensors).data<S>(), weight.data<S>(), bias.data_or_null<T>(),
           result_of(unknown, tensors).data<S>(), epilogue);
}

/// Takes tensors in any layout, which are not empty.
void convolve_in_slices(const Convolution& plan, Unknown unknown, const ConvolutionTensors& tensors,
                        const BoundEpilogue& epilogue = {}) {
  const auto& [input, weight, output, bias] = tensors;
  const bool ready = input.is_contiguous() && output.is_contiguous();
  const std::int64_t images =
      ready ? plan.batch
            : ceil_div(slice_elements, std::max(input.numel(), output.numel()) / plan.batch);

  Convolution part = simplified(plan);
  const DType wide = widened(input.dtype());
  const bool widens_weight = unknown == Unknown::weight && weight.dtype() != wide;
  ConvolutionTensors slice{
      {}, widens_weight ? weight.empty_like(wide) : contiguous(weight), {}, widened_bias(bias)};
  const Tensor total = slice.weight;
  for (std::int64_t first = 0; first < plan.batch; first += images) {
    part.batch = std::min(images, plan.batch - first);
    slice.input = contiguous(input.narrow(0, first, part.batch));
    slice.output = contiguous(output.narrow(0, first, part.batch));
    const bool adds = unknown == Unknown::weight && first > 0;
    if (adds) slice.weight = total.empty_like(wide);
    dispatch_floating("convolve", input.dtype(),
                      [&]<class S>() { convolve_contiguous<S>(part, unknown, slice, epilogue); });
    if (adds) map_into(total, Map::add, {total, slice.weight});
  }
  if (widens_weight) copy_into(total, weight);
}

template <class S>
class PreparedConvolution final : public PreparedKernel {
 public:
  explicit PreparedConvolution(FusedConvolution fused) : fused_(std::move(fused)) {}

  [[nodiscard]] bool keeps_route() const {
    const auto& [input, weight, output, bias] = fused_.tensors;
    return fused_.constant_weight && input.is_contiguous() && output.is_contiguous() &&
           (!weight.is_contiguous() ||
            Route<S>::transforms_weight(simplified(fused_.plan), fused_.unknown));
  }

  void pack() override {
    if (!keeps_route()) return;
    if (!fused_.tensors.weight.is_contiguous()) copy_ = copied(fused_.tensors.weight);
    route_.emplace(simplified(fused_.plan), fused_.unknown, weight());
  }

  [[nodiscard]] std::int64_t packed_bytes() const override {
    return (route_ ? route_->bytes() : 0) + (copy_.defined() ? copy_.storage().bytes() : 0);
  }

  void run() override {
    const Tensor& result = result_of(fused_.unknown, fused_.tensors);
    const BoundEpilogue epilogue{fused_.epilogue.get(), result.bytes()};
    if (!route_) return convolve_in_slices(fused_.plan, fused_.unknown, fused_.tensors, epilogue);
    const Tensor& known = known_of(fused_.unknown, fused_.tensors);
    const Tensor bias = widened_bias(fused_.tensors.bias);
    route_->run(known.data<S>(), weight(), bias.data_or_null<Widened<S>>(), result.data<S>(),
                epilogue);
  }

 private:
  [[nodiscard]] const S* weight() const {
    return copy_.defined() ? copy_.data<S>() : fused_.tensors.weight.data<S>();
  }

  FusedConvolution fused_;
  Tensor copy_;  ///< of a weight that is not contiguous
  std::optional<Route<S>> route_;
};

}  // namespace

void CpuBackend::convolve(const Convolution& plan, Unknown unknown,
                          const ConvolutionTensors& tensors) {
  if (!solve_if_empty(unknown, tensors)) convolve_in_slices(plan, unknown, tensors);
}

std::unique_ptr<PreparedKernel> prepare_convolution(const FusedConvolution& plan) {
  const auto& [input, weight, output, bias] = plan.tensors;
  if (plan.unknown == Unknown::weight ||
      std::min({input.numel(), weight.numel(), output.numel()}) == 0)
    return {};
  std::unique_ptr<PreparedKernel> result;
  dispatch_floating("convolve", input.dtype(), [&]<class S>() {
    auto kernel = std::make_unique<PreparedConvolution<S>>(plan);
    if (plan.epilogue || kernel->keeps_route()) result = std::move(kernel);
  });
  return result;
}

std::unique_ptr<PreparedKernel> CpuFuser::convolution(const FusedConvolution& plan) const {
  return prepare_convolution(plan);
}

}  // namespace ember::detail::cpu
