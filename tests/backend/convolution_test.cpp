// Every route of a convolution against a plain loop, over random geometry.

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/batch_last.hpp"
#include "framework/backend/cpu/conv/direct_kernels.hpp"
#include "framework/backend/cpu/conv/partition.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/multipliers.hpp"

namespace ember::test {
namespace {

using namespace detail;
using Unknown = Convolution::Unknown;

constexpr std::array unknowns{Unknown::output, Unknown::input, Unknown::weight};

/// The values of a tensor, what the other two make of it, and the magnitudes of that sum's terms.
struct Side {
  Shape shape;
  std::vector<double> values = std::vector<double>(shape.numel());
  std::vector<double> sums = values;
  std::vector<double> magnitudes = values;
};

class Problem {
 public:
  /// One of the tensors, or none for -1, holds infinities and NaN. Values have `bits` bits.
  Problem(const Convolution& plan, Dice& dice, int spoiled, int bits)
      : plan_(plan), sides_{{{plan.output_shape()}, {plan.input_shape()}, {plan.weight_shape()}}} {
    for (Side& side : sides_) {
      for (double& value : side.values) value = std::ldexp(dice.below(1 << bits), 1 - bits) - 1;
    }
    constexpr double inf = std::numeric_limits<double>::infinity();
    for (const double special : {inf, -inf, std::numeric_limits<double>::quiet_NaN()}) {
      if (spoiled < 0) break;
      std::vector<double>& values = sides_[spoiled].values;
      values[dice.below(std::ssize(values))] = special;
    }
    for (std::int64_t i = 0; i < std::ssize(sides_[0].values); ++i) add_window(i);
  }

  /// Computes a tensor from operands in random layouts. Channel c has a bias of c % 256 / 64.
  [[nodiscard]] Tensor solve(Unknown unknown, DType dtype, Dice dice) const {
    std::array<Tensor, 3> tensors;
    const auto wanted = static_cast<std::size_t>(unknown);
    for (std::size_t i = 0; i < 3; ++i) {
      const Side& side = sides_[i];
      const Tensor values = Tensor::empty(side.shape, DType::float64);
      std::ranges::copy(side.values, values.data<double>());
      const Layout layout = i == wanted ? values.layout() : dice.layout(side.shape);
      tensors[i] = Tensor::empty({layout.offset + layout.reach()}, dtype).view(layout);
      copy_into(values, tensors[i]);
    }
    Tensor bias;
    if (unknown != Unknown::weight) {
      bias = Tensor::empty({tensors[wanted].size(1)}, DType::float64);
      for (std::int64_t c = 0; c < bias.numel(); ++c) bias.data<double>()[c] = bias_of(c);
      bias = converted(bias, dtype);
    }
    backend_for(Device::cpu()).convolve(plan_, unknown, {tensors[1], tensors[2], tensors[0], bias});
    return converted(tensors[wanted], DType::float64);
  }

  /// Sums must be as good as float32's at least, and 16 bits may round them once.
  [[nodiscard]] std::int64_t count_wrong(Unknown unknown, const Tensor& result, DType dtype) const {
    const double tolerance = dtype == DType::float64 ? 1e-14 : 1e-6;
    const double rounding = dtype == DType::bfloat16  ? 0x1p-8
                            : dtype == DType::float16 ? 0x1p-11
                                                      : 0;
    const Side& side = sides_[static_cast<std::size_t>(unknown)];
    const std::int64_t channels = side.shape[1];
    const std::int64_t plane = side.shape.slice(2, side.shape.size()).numel();
    const double* found = result.data<double>();
    const double* sums = side.sums.data();
    const double* magnitudes = side.magnitudes.data();
    std::int64_t wrong = 0;
    for (std::int64_t i = 0, count = result.numel(); i < count; ++i) {
      const double bias = unknown == Unknown::weight ? 0 : bias_of(i / plane % channels);
      const double expected = sums[i] + bias;
      const bool right = std::isfinite(expected) ? std::abs(found[i] - expected) <=
                                                       tolerance * (1 + bias + magnitudes[i]) +
                                                           rounding * std::abs(expected)
                         : std::isnan(expected) ? std::isnan(found[i])
                                                : found[i] == expected;
      wrong += right ? 0 : 1;
    }
    return wrong;
  }

 private:
  static double bias_of(std::int64_t channel) { return static_cast<double>(channel % 256) / 64; }

  /// Adds the terms that output `o` takes part in to all three sums.
  void add_window(std::int64_t o) {
    struct Raw {
      double *values, *sums, *magnitudes;
    };
    const auto raw = [](Side& side) {
      return Raw{side.values.data(), side.sums.data(), side.magnitudes.data()};
    };
    const Raw output = raw(sides_[0]), input = raw(sides_[1]), weight = raw(sides_[2]);
    const auto& [depth, height, width] = plan_.axes;
    const std::int64_t taps = plan_.taps(), inputs = plan_.inputs();
    const std::int64_t filter = o / plan_.outputs() % (plan_.groups * plan_.filters);
    const std::int64_t first_channel = o / plan_.outputs() / plan_.filters * plan_.channels;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t x = width.position(o % width.output, tap % width.kernel);
      const std::int64_t y =
          height.position(o / width.output % height.output, tap / width.kernel % height.kernel);
      const std::int64_t z = depth.position(o / width.output / height.output % depth.output,
                                            tap / width.kernel / height.kernel);
      const bool inside =
          x >= 0 && x < width.input && y >= 0 && y < height.input && z >= 0 && z < depth.input;
      for (std::int64_t c = 0; c < plan_.channels; ++c) {
        const std::int64_t w = (filter * plan_.channels + c) * taps + tap;
        const std::int64_t i =
            (first_channel + c) * inputs + (z * height.input + y) * width.input + x;
        const double value = inside ? input.values[i] : 0;
        double term = value * weight.values[w];
        output.sums[o] += term;
        output.magnitudes[o] += term < 0 ? -term : term;
        term = value * output.values[o];
        weight.sums[w] += term;
        weight.magnitudes[w] += term < 0 ? -term : term;
        if (!inside) continue;
        term = weight.values[w] * output.values[o];
        input.sums[i] += term;
        input.magnitudes[i] += term < 0 ? -term : term;
      }
    }
  }

  Convolution plan_;
  std::array<Side, 3> sides_;  ///< in the order of `Unknown`
};

void check_everywhere(const Problem& problem, DType dtype, const Dice& layouts) {
  test::on_each_multiplier(dtype, [&] {
    for (const Unknown unknown : unknowns) {
      INFO(to_string(dtype), ", unknown ", static_cast<int>(unknown));
      set_num_threads(1);
      const Tensor alone = problem.solve(unknown, dtype, layouts);
      CHECK(problem.count_wrong(unknown, alone, dtype) == 0);
      set_num_threads(3);
      const Tensor shared = problem.solve(unknown, dtype, layouts);
      CHECK(std::memcmp(alone.bytes(), shared.bytes(), alone.numel() * sizeof(double)) == 0);
    }
  });
}

/// Checks `count` of the plans that `draw` makes: those that `suits` the route under test, and that
/// are large enough for several threads, but not slow.
template <class Draw, class Suits>
void check_route(int count, const Draw& draw, const Suits& suits, int most_tasks = 12) {
  Dice dice(count);
  for (int trial = 0; trial < count; ++trial) {
    Convolution plan = draw(dice);
    while (!suits(plan) || cpu::tasks_for(plan, 100) < 2 ||
           cpu::tasks_for(plan, 100) > most_tasks) {
      plan = draw(dice);
    }
    INFO("trial ", trial, ": ", plan.input_shape(), " * ", plan.weight_shape(), " = ",
         plan.output_shape());
    const int spoiled = trial % 2 == 0 ? -1 : trial / 2 % 3;
    const Problem problem(plan, dice, spoiled, 24);
    check_everywhere(problem, dice.one_in(3) ? DType::float64 : DType::float32, Dice(trial));
    Dice more(trial);
    check_everywhere(Problem(plan, more, spoiled, 8),
                     more.one_in(3) ? DType::float16 : DType::bfloat16, Dice(trial));
  }
}

std::int64_t from_to(Dice& dice, std::int64_t low, std::int64_t high) {
  return low + dice.below(high - low + 1);
}

/// Pads an axis at random, and gives it up to `most` inputs beyond a window's span.
WindowAxis completed(Dice& dice, WindowAxis axis, std::int64_t most) {
  axis.padding = dice.one_in(3) ? 0 : dice.below(axis.span() + 1);
  axis.padding_after = axis.padding + (dice.one_in(4) ? 1 : 0);
  axis.input = std::max<std::int64_t>(1, axis.span() - 2 * axis.padding + dice.below(most));
  return slide("test", 0, axis);
}

WindowAxis any_axis(Dice& dice, std::int64_t most) {
  if (dice.one_in(8)) return completed(dice, {}, dice.one_in(2) ? 1 : most);
  return completed(dice,
                   {.kernel = from_to(dice, 1, 5),
                    .stride = dice.one_in(2) ? 1 : from_to(dice, 1, 3),
                    .dilation = dice.one_in(2) ? 1 : from_to(dice, 1, 3)},
                   most);
}

Convolution any_plan(Dice& dice, std::int64_t groups, std::int64_t channels, std::int64_t filters) {
  Convolution plan{from_to(dice, 1, 5), from_to(dice, 1, groups), from_to(dice, 1, channels),
                   from_to(dice, 1, filters), 1 + dice.below(3)};
  for (int i = max_window_axes - plan.rank; i < max_window_axes; ++i) {
    plan.axes[i] = any_axis(dice, plan.rank == 1 ? 900 : plan.rank == 2 ? 90 : 10 << i / 2);
  }
  return plan;
}

bool is_direct(const Convolution& plan) { return cpu::suits_direct(plan, cpu::undilated); }
bool is_by_products(const Convolution& plan) {
  return !is_direct(plan) && !cpu::suits_winograd(plan);
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("convolution by products agrees with a plain loop") {
  check_route(18, [](Dice& dice) { return any_plan(dice, 3, 24, 24); }, is_by_products);
  // With many taps, tiles are cut within a channel, so each has its padding in other places.
  check_route(
      3,
      [](Dice& dice) {
        Convolution plan{1, 1, from_to(dice, 7, 8), from_to(dice, 5, 9), 2};
        plan.axes[1] = plan.axes[2] =
            slide("test", 0,
                  {.input = from_to(dice, 8, 14), .kernel = 9, .padding = 4, .padding_after = 4});
        return plan;
      },
      is_by_products);
  // A pointwise one is read in place, where a tile lies within one image.
  check_route(
      6,
      [](Dice& dice) {
        Convolution plan{from_to(dice, 1, 3), from_to(dice, 1, 2), from_to(dice, 5, 300),
                         from_to(dice, 5, 40), 1};
        plan.axes[2] = slide("test", 0, {.input = from_to(dice, 20, 500)});
        return plan;
      },
      is_by_products);
  // Planes of 4 KiB are folded a few channels at a time.
  check_route(
      2,
      [](Dice& dice) {
        Convolution plan{1, 1, from_to(dice, 70, 90), from_to(dice, 9, 12), 2};
        plan.axes[1] = plan.axes[2] = slide(
            "test", 0, {.input = 32, .kernel = 3, .stride = 2, .padding = 1, .padding_after = 1});
        return plan;
      },
      is_by_products);
  // Tiles are cut along the channels and along the filters.
  check_route(
      6, [](Dice& dice) { return any_plan(dice, 1, 300, 400); },
      [](const Convolution& plan) {
        return is_by_products(plan) && plan.filters > 256 && plan.channels * plan.taps() > 256;
      });
}

TEST_CASE("convolution with the batch last agrees with a plain loop") {
  const auto draw = [](Dice& dice) {
    Convolution plan{from_to(dice, 8, 70), from_to(dice, 1, 2), from_to(dice, 5, 40),
                     from_to(dice, 5, 20), 1 + dice.below(2)};
    for (int i = max_window_axes - plan.rank; i < max_window_axes; ++i)
      plan.axes[i] = any_axis(dice, 6);
    return plan;
  };
  check_route(12, draw, [](const Convolution& plan) {
    return is_by_products(plan) && cpu::with_batch_last(plan);
  });
}

TEST_CASE("direct convolution agrees with a plain loop") {
  check_route(16, [](Dice& dice) { return any_plan(dice, 12, 1, 2); }, is_direct);
  check_route(14, [](Dice& dice) { return any_plan(dice, 2, 4, 20); }, is_direct);
  check_route(8, [](Dice& dice) { return any_plan(dice, 2, 20, 4); }, is_direct);
}

TEST_CASE("sliding depthwise convolution agrees with a plain loop") {
  const auto draw = [](Dice& dice) {
    Convolution plan{from_to(dice, 1, 3), from_to(dice, 1, dice.one_in(2) ? 3 : 400), 1, 1, 2};
    const WindowAxis axis{.kernel = dice.one_in(3) ? 5 : 3, .stride = from_to(dice, 1, 2)};
    for (const int i : {1, 2}) plan.axes[i] = completed(dice, axis, dice.one_in(2) ? 12 : 150);
    return plan;
  };
  check_route(20, draw, cpu::suits_sliding, 3);
}

TEST_CASE("Winograd's convolution agrees with a plain loop") {
  const auto draw = [](Dice& dice) {
    Convolution plan{from_to(dice, 1, 6), from_to(dice, 1, 2), from_to(dice, 4, 20),
                     from_to(dice, 8, 20), 2 + dice.below(2)};
    if (plan.rank == 3) plan.axes[0] = any_axis(dice, 4);
    plan.axes[1] = completed(dice, {.kernel = 3}, 20);
    plan.axes[2] = completed(dice, {.kernel = 3}, dice.one_in(3) ? 150 : 20);
    return plan;
  };
  check_route(24, draw, cpu::suits_winograd);

  // With this many tiles and filters, bfloat16 comes here although a dot product could take it.
  const auto draw_filled = [](Dice& dice) {
    Convolution plan{3, 1, 16, 16, 2};
    for (const int i : {1, 2}) {
      plan.axes[i] =
          slide("test", 0,
                {.input = 2 * from_to(dice, 7, 8), .kernel = 3, .padding = 1, .padding_after = 1});
    }
    return plan;
  };
  check_route(2, draw_filled, cpu::suits_winograd);

  // Each extent in turn is cut up: the batch of small planes, the channels, the filters, a row.
  const auto check_cuts = [](std::int64_t batch, std::int64_t channels, std::int64_t filters,
                             std::int64_t width) {
    const auto draw_large = [=](Dice& dice) {
      Convolution plan{from_to(dice, batch, 2 * batch), 1, channels + dice.below(8),
                       filters + dice.below(8), 2};
      plan.axes[1] = completed(dice, {.kernel = 3}, 3);
      plan.axes[2] = completed(dice, {.kernel = 3}, width);
      return plan;
    };
    const auto suits = [=](const Convolution& plan) {
      return cpu::suits_winograd(plan) && !cpu::direct_beats_winograd(plan) &&
             2 * plan.axes[2].output > width;
    };
    check_route(5, draw_large, suits, 16);
  };
  check_cuts(65, 12, 12, 3);
  check_cuts(3, 65, 9, 8);
  check_cuts(3, 9, 65, 8);
  check_cuts(1, 8, 65, 260);
}

TEST_SUITE_END();

}  // namespace
}  // namespace ember::test
