#include "framework/backend/cpu/conv/route.hpp"

#include <algorithm>

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"

namespace ember::detail::cpu {
namespace {

/// The dot product of bfloat16 doubles the speed of im2col alone, which then beats the other
/// algorithms wherever its products fill their tiles.
template <class S>
bool prefers_im2col(const Convolution& plan) {
  return std::same_as<S, BFloat16> && bfloat16_unit() != BFloat16Unit::none && plan.filters >= 16 &&
         plan.channels * plan.taps() >= 16;
}

/// Whether some but not all of a channel's taps are zero in every filter, or a filter's in every
/// channel, as in a causal convolution. Winograd's algorithm would add what lies under those taps
/// and subtract it again, which rounds.
template <class S>
bool has_masked_tap(const Convolution& plan, const S* weight) {
  const std::int64_t taps = plan.taps();
  const auto is_partly_masked = [&](const S* kernel, std::int64_t count, std::int64_t stride) {
    std::int64_t masked = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      std::int64_t zeros = 0;
      while (zeros < count && Widened<S>(kernel[zeros * stride + tap]) == 0) ++zeros;
      masked += zeros == count ? 1 : 0;
    }
    return masked > 0 && masked < taps;
  };
  const std::int64_t filter = plan.channels * taps;
  for (std::int64_t group = 0; group < plan.groups; ++group, weight += plan.filters * filter) {
    for (std::int64_t c = 0; c < plan.channels; ++c) {
      if (is_partly_masked(weight + c * taps, plan.filters, filter)) return true;
    }
    for (std::int64_t f = 0; f < plan.filters; ++f) {
      if (is_partly_masked(weight + f * filter, plan.channels, taps)) return true;
    }
  }
  return false;
}

/// The convolution whose output is the gradient of this one's input. Its own input is this one's
/// output, spaced by the strides. Its padding may be negative.
Convolution transposed_convolution(Convolution plan) {
  std::swap(plan.channels, plan.filters);
  for (WindowAxis& axis : plan.axes) {
    std::swap(axis.input, axis.output);
    axis.stride = 1;
    axis.padding = axis.span() - 1 - axis.padding;
    axis.padding_after = axis.span() - 1 - axis.padding_after;
  }
  return plan;
}

/// The weight of `transposed_convolution(plan)`: channels and filters swapped, and the kernels
/// flipped.
template <class T>
void flip_weight(const Convolution& plan, const T* weight, T* to) {
  const std::int64_t taps = plan.taps();
  for (std::int64_t group = 0; group < plan.groups; ++group) {
    for (std::int64_t c = 0; c < plan.channels; ++c) {
      for (std::int64_t f = 0; f < plan.filters; ++f) {
        const T* kernel = weight + ((group * plan.filters + f) * plan.channels + c) * taps;
        to = std::reverse_copy(kernel, kernel + taps, to);
      }
    }
  }
}

InputDilation strides_of(const Convolution& plan) {
  return {plan.axes[0].stride, plan.axes[1].stride, plan.axes[2].stride};
}

bool transpose_suits_winograd(const Convolution& plan) {
  return strides_of(plan) == undilated && suits_winograd(transposed_convolution(plan));
}

bool transpose_suits_direct(const Convolution& plan) {
  return suits_direct(transposed_convolution(plan), strides_of(plan));
}

}  // namespace

template <class S>
Route<S>::Route(const Convolution& plan, Convolution::Unknown unknown, const S* weight)
    : plan_(plan) {
  unknown == Convolution::Unknown::output ? choose_forward(weight) : choose_backward(weight);
  if (algorithm_ != Algorithm::winograd) return;
  const std::int64_t size = winograd_weight_size(plan_);
  bytes_ += size * std::int64_t{sizeof(T)};
  transform_weight_winograd(plan_, flipped_ ? flipped_->data() : weight,
                            points_.emplace(size).data());
}

template <class S>
bool Route<S>::transforms_weight(const Convolution& plan, Convolution::Unknown unknown) {
  if (prefers_im2col<S>(plan)) return false;
  if (unknown == Convolution::Unknown::output) return suits_winograd(plan);
  return transpose_suits_winograd(plan) || transpose_suits_direct(plan);
}

template <class S>
void Route<S>::choose_forward(const S* weight) {
  if (prefers_im2col<S>(plan_)) return;
  if (suits_winograd(plan_) && !has_masked_tap(plan_, weight)) {
    algorithm_ = Algorithm::winograd;
  } else if (suits_direct(plan_, undilated)) {
    algorithm_ = Algorithm::direct;
  }
}

template <class S>
void Route<S>::choose_backward(const S* weight) {
  algorithm_ = Algorithm::col2im;
  if (prefers_im2col<S>(plan_)) return;
  const bool winograd = transpose_suits_winograd(plan_) && !has_masked_tap(plan_, weight);
  const std::int64_t size = plan_.weight_shape().numel();
  // The transposed convolution has terms that the gradient lacks: zeros times the weight.
  if (!(winograd || transpose_suits_direct(plan_)) || !all_finite(weight, size)) return;
  algorithm_ = winograd ? Algorithm::winograd : Algorithm::direct;
  bytes_ += size * std::int64_t{sizeof(S)};
  flip_weight(plan_, weight, flipped_.emplace(size).data());
  input_dilation_ = strides_of(plan_);
  plan_ = transposed_convolution(plan_);
}

template <class S>
void Route<S>::run(const S* known, const S* weight, const T* bias, S* result,
                   const BoundEpilogue& epilogue) const {
  if (flipped_) weight = flipped_->data();
  switch (algorithm_) {
    case Algorithm::im2col: return forward_im2col(plan_, known, weight, bias, result, epilogue);
    case Algorithm::col2im:
      return backward_data_im2col(plan_, known, weight, bias, result, epilogue);
    case Algorithm::direct:
      return forward_direct(plan_, input_dilation_, known, weight, bias, result, epilogue);
    case Algorithm::winograd:
      return forward_winograd(plan_, known, weight, points_->data(), bias, result, epilogue);
  }
}

template <class S>
void backward_weight(const Convolution& plan, const S* input, const S* output, Widened<S>* weight) {
  if (prefers_im2col<S>(plan)) return backward_weight_im2col(plan, input, output, weight);
  if (suits_winograd(plan) && backward_weight_winograd(plan, input, output, weight)) return;
  if (suits_direct(plan, undilated)) return backward_weight_direct(plan, input, output, weight);
  backward_weight_im2col(plan, input, output, weight);
}

#define EMBER_INSTANTIATE(S) \
  template class Route<S>;   \
  template void backward_weight(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
