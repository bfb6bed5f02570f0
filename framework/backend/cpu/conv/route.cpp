#include "framework/backend/cpu/conv/route.hpp"

#include <algorithm>

#include "framework/backend/cpu/conv/batch_last.hpp"
#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"

namespace ember::detail::cpu {
namespace {

bool fills_products(const Convolution& plan) {
  return plan.filters >= 16 && plan.channels * plan.taps() >= 16;
}

/// Whether Winograd's algorithm at least halves the multiplications, though its tiles overhang odd
/// planes, and the weight's points are few enough for the cache and used often enough to pay.
bool winograd_halves_work(const Convolution& plan) {
  const auto& [depth, height, width] = plan.axes;
  const std::int64_t tiles = ceil_div(height.output, 2) * ceil_div(width.output, 2);
  return suits_winograd(plan) && 2 * 16 * tiles <= 9 * height.output * width.output &&
         plan.batch * depth.output * tiles >= 128 && plan.channels * plan.filters <= 256 * 256;
}

/// The units for bfloat16 speed up im2col alone, wherever its products fill their tiles. The dot
/// product doubles its speed, and AMX does far more.
template <class S>
bool prefers_im2col(const Convolution& plan) {
  if (!std::same_as<S, BFloat16> || !fills_products(plan)) return false;
  const BFloat16Unit unit = bfloat16_unit();
  return unit == BFloat16Unit::amx || (unit == BFloat16Unit::dot && !winograd_halves_work(plan));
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

bool prefers_direct(const Convolution& plan, const InputDilation& input_dilation) {
  return suits_direct(plan, input_dilation) ||
         (input_dilation == undilated && suits_winograd(plan) && direct_beats_winograd(plan));
}

template <class S>
void solve_by_im2col(const Convolution& plan, WeightOrder order, const S* known, const S* weight,
                     const Widened<S>* bias, S* result, const BoundEpilogue& epilogue) {
  const bool forward = order == WeightOrder::plain;
  const auto solve = forward ? forward_im2col<S> : backward_data_im2col<S>;
  const std::optional<Convolution> moved = with_batch_last(plan);
  if (!moved) return solve(plan, known, weight, bias, result, epilogue);
  const BatchLast<S> input(*moved, plan.input_shape()), output(*moved, plan.output_shape());
  const BatchLast<S>& unknown = forward ? output : input;
  solve(*moved, (forward ? input : output).read(known), weight, bias, unknown.data(), {});
  unknown.write(result, epilogue);
}

}  // namespace

template <class S>
Route<S>::Route(const Convolution& plan, Convolution::Unknown unknown, const S* weight)
    : plan_(plan),
      order_(unknown == Convolution::Unknown::output ? WeightOrder::plain
                                                     : WeightOrder::transposed),
      forward_(order_ == WeightOrder::plain ? plan : transposed_convolution(plan)) {
  if (prefers_im2col<S>(plan)) return;
  order_ == WeightOrder::plain ? choose_forward(weight) : choose_backward(weight);
  const std::int64_t size = algorithm_ == Algorithm::winograd ? winograd_weight_size(forward_) : 0;
  if (size == 0) return;
  bytes_ = size * std::int64_t{sizeof(T)};
  transform_weight_winograd(forward_, order_, weight, points_.emplace(size).data());
}

template <class S>
bool Route<S>::transforms_weight(const Convolution& plan, Convolution::Unknown unknown) {
  if (prefers_im2col<S>(plan)) return false;
  const bool is_backward = unknown != Convolution::Unknown::output;
  const Convolution forward = is_backward ? transposed_convolution(plan) : plan;
  const InputDilation input_dilation = is_backward ? strides_of(plan) : undilated;
  if (prefers_direct(forward, input_dilation)) return is_backward;
  return input_dilation == undilated && suits_winograd(forward) &&
         winograd_weight_size(forward) > 0;
}

template <class S>
void Route<S>::choose_forward(const S* weight) {
  if (prefers_direct(plan_, undilated)) {
    algorithm_ = Algorithm::direct;
  } else if (suits_winograd(plan_) && !has_masked_tap(plan_, weight)) {
    algorithm_ = Algorithm::winograd;
  }
}

template <class S>
void Route<S>::choose_backward(const S* weight) {
  const std::int64_t size = plan_.weight_shape().numel();
  if (prefers_direct(forward_, strides_of(plan_))) {
    // The transposed convolution has terms that the gradient lacks: zeros times the weight.
    if (!all_finite(weight, size)) return;
    algorithm_ = Algorithm::direct;
    bytes_ = size * std::int64_t{sizeof(S)};
    flip_weight(plan_, weight, flipped_.emplace(size).data());
  } else if (strides_of(plan_) == undilated && suits_winograd(forward_) &&
             !has_masked_tap(plan_, weight)) {
    algorithm_ = Algorithm::winograd;
  }
}

template <class S>
void Route<S>::run(const S* known, const S* weight, const T* bias, S* result,
                   const BoundEpilogue& epilogue) const {
  switch (algorithm_) {
    case Algorithm::im2col:
      return solve_by_im2col(plan_, order_, known, weight, bias, result, epilogue);
    case Algorithm::direct:
      return forward_direct(forward_, flipped_ ? strides_of(plan_) : undilated, known,
                            flipped_ ? flipped_->data() : weight, bias, result, epilogue);
    case Algorithm::winograd:
      return forward_winograd<S>(
          forward_, order_, known, weight, points_ ? points_->data() : nullptr, bias, result,
          epilogue,
          [&](S* exact) { solve_by_im2col(plan_, order_, known, weight, bias, exact, {}); });
  }
}

template <class S>
void backward_weight(const Convolution& plan, const S* input, const S* output, Widened<S>* weight) {
  if (!prefers_im2col<S>(plan)) {
    if (suits_winograd(plan) && backward_weight_winograd(plan, input, output, weight)) return;
    if (suits_direct(plan, undilated) &&
        !(fills_products(plan) && plan.channels * plan.taps() >= 32))
      return backward_weight_direct(plan, input, output, weight);
  }
  const std::optional<Convolution> moved = with_batch_last(plan);
  if (!moved) return backward_weight_im2col(plan, input, output, weight);
  backward_weight_im2col(*moved, BatchLast<S>(*moved, plan.input_shape()).read(input),
                         BatchLast<S>(*moved, plan.output_shape()).read(output), weight);
}

#define EMBER_INSTANTIATE(S) \
  template class Route<S>;   \
  template void backward_weight(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
