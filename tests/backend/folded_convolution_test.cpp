// The channels-last kernels against the ordinary ones in float64, over random geometry.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/conv/folded.hpp"
#include "framework/backend/cpu/pool/channels_last.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/multipliers.hpp"

namespace ember::test::folded {
namespace {

using namespace detail;

constexpr double inf = std::numeric_limits<double>::infinity();

std::int64_t between(Dice& dice, std::int64_t low, std::int64_t high) {
  return low + dice.below(high - low + 1);
}

/// Contiguous float64 values below 1 in size, which bfloat16 holds exactly.
Tensor drawn(Dice& dice, const Shape& shape, bool spoiled = false) {
  const Tensor tensor = Tensor::empty(shape, DType::float64);
  double* const values = tensor.data<double>();
  for (std::int64_t i = 0, count = tensor.numel(); i < count; ++i)
    values[i] = dice.below(256) / 128.0 - 1;
  for (const double special : {inf, -inf, std::numeric_limits<double>::quiet_NaN()}) {
    if (spoiled && !dice.one_in(3)) values[dice.below(tensor.numel())] = special;
  }
  return tensor;
}

Tensor channels_last(const Tensor& values, DType dtype) {
  Layout layout = values.layout();
  std::int64_t stride = values.size(1);
  layout.strides[1] = 1;
  for (int dim = values.dim() - 1; dim >= 0; --dim) {
    if (dim != 1) layout.strides[dim] = std::exchange(stride, stride * values.size(dim));
  }
  const Tensor result = Tensor::empty_strided(layout, dtype, Device::cpu());
  copy_into(values, result);
  return result;
}

/// Runs a kernel on one thread and on three, and compares what it writes to `out`.
void check_kernel(PreparedKernel& kernel, const Tensor& out, const Tensor& expected,
                  double tolerance) {
  const auto result_on = [&](int threads) {
    set_num_threads(threads);
    fill(out, 1000);
    kernel.pack();
    kernel.run();
    return contiguous(out, DType::float64);
  };
  const Tensor alone = result_on(1);
  CHECK(std::memcmp(alone.bytes(), result_on(3).bytes(), alone.numel() * sizeof(double)) == 0);
  const double rounding = out.dtype() == DType::bfloat16 ? 0x1p-8 : 0;
  const double* const found = alone.data<double>();
  const double* const wanted = expected.data<double>();
  std::int64_t wrong = 0;
  for (std::int64_t i = 0, count = alone.numel(); i < count; ++i) {
    const double x = found[i], y = wanted[i];
    const bool right = std::isfinite(y) ? std::abs(x - y) <= tolerance + rounding * std::abs(y)
                                        : x == y || (std::isnan(x) && std::isnan(y));
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
}

/// With a random choice of the optional parts, of the input's layout and of special values.
void check_convolution(const Convolution& plan, Dice& dice) {
  INFO(plan.input_shape(), " * ", plan.weight_shape(), " = ", plan.output_shape());
  const std::int64_t filters = plan.groups * plan.filters;
  const Tensor input = drawn(dice, plan.input_shape(), dice.one_in(3));
  const Tensor weight = drawn(dice, plan.weight_shape(), dice.one_in(8));
  const Tensor scale = dice.one_in(4) ? Tensor() : drawn(dice, {filters});
  const Tensor shift = dice.one_in(4) ? Tensor() : drawn(dice, {filters});
  const Tensor residual =
      dice.one_in(2) ? Tensor() : drawn(dice, plan.output_shape(), dice.one_in(3));
  const double low = dice.one_in(2) ? -inf : 0;
  const double high = dice.one_in(2) ? inf : 1.5;
  const bool is_contiguous = dice.one_in(3);

  const Tensor expected = Tensor::empty(plan.output_shape(), DType::float64);
  backend_for(Device::cpu())
      .convolve(plan, Convolution::Unknown::output, {input, weight, expected});
  double* const values = expected.data<double>();
  const double* const factors = scale.data_or_null<double>();
  const double* const offsets = shift.data_or_null<double>();
  const double* const addends = residual.data_or_null<double>();
  for (std::int64_t i = 0, count = expected.numel(), plane = plan.outputs(); i < count; ++i) {
    if (factors != nullptr) values[i] *= factors[i / plane % filters];
    if (offsets != nullptr) values[i] += offsets[i / plane % filters];
    if (addends != nullptr) values[i] += addends[i];
    values[i] = std::clamp(values[i], low, high);
  }

  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const FoldedConvolution folded{
        .plan = plan,
        .input = is_contiguous ? converted(input, dtype) : channels_last(input, dtype),
        .weight = dice.one_in(2) ? converted(weight, dtype) : channels_last(weight, dtype),
        .scale = scale.defined() ? converted(scale, DType::float32) : scale,
        .shift = shift.defined() ? converted(shift, DType::float32) : shift,
        .residual = residual.defined() ? channels_last(residual, dtype) : residual,
        .low = low,
        .high = high,
        .output = channels_last(expected, dtype)};
    on_each_multiplier(dtype, [&] {
      const auto unit = dtype == DType::bfloat16 ? cpu::bfloat16_unit() : cpu::BFloat16Unit::none;
      const auto kernel = cpu::prepare_folded(folded);
      REQUIRE(kernel != nullptr);
      // Both units take weights that are rounded after they are scaled.
      const double error = unit == cpu::BFloat16Unit::none || !scale.defined() ? 1e-5 : 0x1p-8;
      check_kernel(*kernel, folded.output, expected,
                   error * std::sqrt(static_cast<double>(plan.channels * plan.taps())));
    });
  }
}

WindowAxis with_input(Dice& dice, WindowAxis axis, std::int64_t most) {
  axis.padding = dice.below(axis.span() / 2 + 2);
  axis.padding_after = axis.padding + (dice.one_in(4) ? 1 : 0);
  axis.input = std::max<std::int64_t>(1, axis.span() - 2 * axis.padding + dice.below(most));
  return slide("test", 0, axis);
}

Convolution any_geometry(Dice& dice, Convolution plan) {
  plan.batch = between(dice, 1, 3);
  plan.rank = dice.one_in(2) ? 2 : static_cast<int>(between(dice, 1, 3));
  for (int i = max_window_axes - plan.rank; i < max_window_axes; ++i) {
    plan.axes[i] = with_input(dice,
                              {.kernel = between(dice, 1, 6 - plan.rank),
                               .stride = dice.one_in(2) ? 1 : between(dice, 1, 3),
                               .dilation = dice.one_in(2) ? 1 : between(dice, 1, 2)},
                              std::array{90, 16, 5}[plan.rank - 1]);
  }
  return plan;
}

TEST_CASE("folded convolution: any geometry") {
  Dice dice(1);
  for (int trial = 0; trial < 60; ++trial) {
    const bool grouped = trial % 4 == 0;
    check_convolution(any_geometry(dice, {.groups = grouped ? 3 : 1,
                                          .channels = between(dice, 1, 40),
                                          .filters = between(dice, 8, grouped ? 24 : 100)}),
                      dice);
  }
}

TEST_CASE("folded convolution: pointwise, with many channels") {
  Dice dice(2);
  for (int trial = 0; trial < 16; ++trial) {
    Convolution plan{
        .channels = between(dice, 100, 600), .filters = between(dice, 8, 200), .rank = 2};
    for (const int i : {1, 2}) plan.axes[i] = slide("test", 0, {.input = between(dice, 1, 10)});
    check_convolution(plan, dice);
  }
}

TEST_CASE("folded convolution: depthwise") {
  Dice dice(3);
  for (int trial = 0; trial < 60; ++trial)
    check_convolution(any_geometry(dice, {.groups = between(dice, 8, 100)}), dice);
}

TEST_CASE("folded convolution: depthwise, with a square kernel") {
  Dice dice(6);
  for (int trial = 0; trial < 60; ++trial) {
    const bool wide = trial % 5 == 0;  // so that threads split the channels
    Convolution plan{.batch = wide ? 1 : between(dice, 1, 2),
                     .groups = between(dice, 8, 100) + (wide ? 900 : 0),
                     .rank = 2};
    const WindowAxis axis{.kernel = trial % 2 == 0 ? 3 : 5, .stride = between(dice, 1, 2)};
    for (const int i : {1, 2}) plan.axes[i] = with_input(dice, axis, wide ? 8 : 24);
    if (dice.one_in(4))
      plan.axes[1] =
          with_input(dice, {.kernel = axis.kernel, .stride = axis.stride, .dilation = 2}, 9);
    check_convolution(plan, dice);
  }
}

TEST_CASE("folded convolution: 3x3, in tiles of either size") {
  Dice dice(4);
  for (int trial = 0; trial < 40; ++trial) {
    const bool wide = trial % 10 == 0;  // so that threads split the filters
    Convolution plan{.batch = wide ? 1 : between(dice, 1, 2),
                     .channels = between(dice, 16, 40) + (wide ? 130 : 0),
                     .filters = between(dice, 16, 70) + (wide ? 120 : 0),
                     .rank = 2};
    for (const int i : {1, 2}) plan.axes[i] = with_input(dice, {.kernel = 3}, wide ? 16 : 28);
    check_convolution(plan, dice);
  }
}

TEST_CASE("folded convolution: packs again, and leaves to others what it does not suit") {
  Convolution plan{.channels = 2, .filters = 8, .rank = 1};
  const auto folded_for = [&](DType dtype) {
    const auto ones = [&](const Shape& shape) { return filled(shape, 1, dtype, Device::cpu()); };
    return FoldedConvolution{.plan = plan,
                             .input = ones(plan.input_shape()),
                             .weight = ones(plan.weight_shape()),
                             .output = channels_last(ones(plan.output_shape()), dtype)};
  };
  const FoldedConvolution folded = folded_for(DType::float32);
  const auto kernel = cpu::prepare_folded(folded);
  CHECK(kernel->packed_bytes() >= 2 * 8 * 4);
  for (const float weight : {1.0F, 3.0F}) {
    fill(folded.weight, weight);
    kernel->pack();
    kernel->run();
    CHECK(folded.output.data<float>()[7] == 2 * weight);
  }

  CHECK(!cpu::prepare_folded(folded_for(DType::float64)));
  CHECK(!cpu::prepare_folded(folded_for(DType::float16)));
  for (Tensor FoldedConvolution::* const part :
       {&FoldedConvolution::input, &FoldedConvolution::residual}) {
    FoldedConvolution mixed = folded_for(DType::bfloat16);
    mixed.residual = mixed.output.empty_like(DType::bfloat16);
    mixed.*part = converted(mixed.*part, DType::float32);
    CHECK(!cpu::prepare_folded(mixed));
  }
  plan.axes[2] = slide("test", 0, {.stride = 1 << 30, .padding = 1 << 30});
  CHECK(!cpu::prepare_folded(folded_for(DType::float32)));
  plan = {.batch = 0, .filters = 8, .rank = 1};
  CHECK(!cpu::prepare_folded(folded_for(DType::float32)));
}

TEST_CASE("channels-last pooling") {
  Dice dice(5);
  for (int trial = 0; trial < 90; ++trial) {
    INFO("trial ", trial);
    Pooling plan{.kind = static_cast<Pooling::Kind>(trial % 3),
                 .adaptive = dice.one_in(4),
                 .count_padding = dice.one_in(2)};
    if (plan.kind == Pooling::Kind::sum) plan.divisor = between(dice, 1, 3);
    Shape from{between(dice, 1, 3), between(dice, 1, 70)};
    Shape to = from;
    const int rank = static_cast<int>(between(dice, 1, 3));
    for (int i = max_window_axes - rank; i < max_window_axes; ++i) {
      WindowAxis& axis = plan.axes[i];
      axis.input = between(dice, 7, rank == 3 ? 9 : 30);
      if (plan.adaptive) {
        axis.output = dice.one_in(2) ? 1 : between(dice, 1, 12);
      } else {
        axis.kernel = between(dice, 1, 4);
        axis.stride = between(dice, 1, 3);
        axis.padding = axis.padding_after = dice.below(axis.kernel / 2 + 1);
        if (plan.kind == Pooling::Kind::max) axis.dilation = between(dice, 1, 2);
        axis = slide("test", 0, axis, dice.one_in(2));
      }
      from.push_back(axis.input);
      to.push_back(axis.output);
    }
    const Tensor input = drawn(dice, from, dice.one_in(2));
    const Tensor expected = Tensor::empty(to, DType::float64);
    backend_for(Device::cpu()).pool(plan, input, expected, {});
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      const Tensor out = channels_last(expected, dtype);
      on_each_multiplier(DType::float32, [&] {
        const auto kernel = cpu::prepare_channels_last_pool(plan, channels_last(input, dtype), out);
        REQUIRE(kernel != nullptr);
        check_kernel(*kernel, out, expected, 1e-5);
      });
    }
  }
}

TEST_CASE("channels-last pooling declines sums that would drift") {
  Pooling plan{.kind = Pooling::Kind::mean, .adaptive = true};
  plan.axes.back().input = 100'000;
  plan.axes.back().output = 1;
  const Tensor input = Tensor::empty({1, 4, 100'000}, DType::float64);
  const Tensor out = Tensor::empty({1, 4, 1}, DType::float64);
  fill(input, 0.1);
  fill(out, 0);
  CHECK(!cpu::prepare_channels_last_pool(plan, channels_last(input, DType::float32),
                                         channels_last(out, DType::float32)));
}

}  // namespace
}  // namespace ember::test::folded
