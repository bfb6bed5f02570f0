// Pooling against the CPU, and against cuDNN.

#include <limits>

#include "tests/cuda/against_cpu.hpp"
#include "tests/cuda/gpu_settings.hpp"
#include "tests/support/layouts.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr CloseOptions pooled_alike{.rtol = 1e-5, .atol = 1e-5, .equal_nan = true};

struct Case {
  Shape input;
  Spatial kernel;
  Spatial stride = 1;
  Spatial padding = 0;
  bool ceil_mode = false;
};

/// Every method: one pass, a pass for each axis, and sliding with and without shared memory.
std::vector<Case> cases() {
  return {{{2, 3, 1, 30, 31}, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}},
          {{1, 5, 9, 10, 11}, 2, 2, 0, true},
          {{1, 3, 1, 1, 2500}, {1, 1, 64}},
          {{1, 2, 1, 700, 1}, {1, 64, 1}, 1, {0, 20, 0}},
          {{2, 3, 1, 40, 45}, {1, 8, 8}},
          {{1, 2, 15, 14, 17}, {8, 6, 7}, 1, {3, 0, 5}},
          {{1, 3, 12, 13, 30}, {4, 3, 9}, {1, 2, 3}, {1, 1, 4}},
          {{1, 2, 20, 20, 3}, {7, 7, 1}},
          {{1, 200, 1, 1, 103}, {1, 1, 100}}};
}

/// Sums, and means with each kind of divisor.
std::vector<Computation> linear_poolings(const Case& c) {
  const auto mean = [c](bool count_padding, std::optional<std::int64_t> divisor) {
    return [=](const Variables& x) {
      return Variables{
          avg_pool3d(x[0], c.kernel, {c.stride, c.padding, c.ceil_mode, count_padding, divisor})};
    };
  };
  return {mean(true, {}), mean(false, {}), mean(true, 64)};
}

Computation maxima(const Case& c, const Spatial& dilation = 1) {
  return [=](const Variables& x) {
    const auto [values, indices] =
        max_pool3d_with_indices(x[0], c.kernel, {c.stride, c.padding, dilation, c.ceil_mode});
    return Variables{values, indices};
  };
}

Computation maxima_alone(const Case& c) {
  return [=](const Variables& x) {
    return Variables{max_pool3d(x[0].detach(), c.kernel, {c.stride, c.padding, 1, c.ceil_mode})};
  };
}

/// With ties, and a few elements that are not finite.
Variable hostile(const Shape& shape, DType dtype = DType::float32) {
  const Variable dice = randint(0, 2000, shape);
  constexpr double inf = std::numeric_limits<double>::infinity();
  const Variable plain = randint(-300, 300, shape).to(dtype) / 64;
  return where(dice == 0, std::numeric_limits<double>::quiet_NaN(),
               where(dice == 1, inf, where(dice == 2, -inf, plain)));
}

}  // namespace

TEST_CASE("pooling and its gradients agree with the CPU") {
  manual_seed(1);
  for (const Case& c : cases()) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      CAPTURE(c.input);
      const Variable x = hostile(c.input, dtype);
      check_against_cpu(maxima(c), {x});
      check_against_cpu(maxima(c), {full(c.input, -std::numeric_limits<double>::infinity())});
      check_against_cpu(maxima_alone(c), {x});
      for (const Computation& pool : linear_poolings(c)) check_against_cpu(pool, {x}, pooled_alike);
    }
  }
}

TEST_CASE("random windows agree with the CPU") {
  manual_seed(2);
  Dice dice(2);
  for (int round = 0; round < 60; ++round) {
    CAPTURE(round);
    const auto each = [](auto draw) { return Spatial{draw(0), draw(1), draw(2)}; };
    const Spatial kernel = each([&](int) { return 1 + dice.below(9); });
    const Spatial dilation = each([&](int) { return dice.one_in(4) ? 2 : 1; });
    const auto extent = [&](int axis) { return kernel[axis] * dilation[axis] + dice.below(9); };
    const Case c{{1, 2, extent(0), extent(1), extent(2)},
                 kernel,
                 each([&](int) { return dice.one_in(3) ? 2 + dice.below(2) : 1; }),
                 each([&](int axis) { return dice.below(kernel[axis]); }),
                 dice.one_in(2)};
    const Variable x = whole_numbers(c.input);
    check_against_cpu(maxima(c, dilation), {x});
    check_against_cpu(linear_poolings(c)[round % 3], {x}, pooled_alike);
  }
}

TEST_CASE("adaptive pooling agrees with the CPU, whether it shrinks or enlarges") {
  manual_seed(3);
  for (const Spatial& size : {Spatial{3, 5, 4}, Spatial{6, 12, 20}, Spatial{1, 1, 1},
                              Spatial{30, 50, 2}, Spatial{7, 3, 130}}) {
    const auto largest = [&](const Variables& x) {
      const auto [values, indices] = adaptive_max_pool3d_with_indices(x[0], size);
      return Variables{values, indices};
    };
    const auto mean = [&](const Variables& x) {
      return Variables{adaptive_avg_pool3d(x[0], size)};
    };
    const Variable x = hostile({1, 5, 7, 13, 23});
    check_against_cpu(largest, {x});
    check_against_cpu(mean, {x}, pooled_alike);
  }
}

TEST_CASE("a long float32 window keeps its accuracy") {
  const Variable x = full({1, 1, 200'010}, 0.1, {.device = Device::cuda()});
  for (const std::int64_t stride : {1, 5}) {
    for (const double mean : numbers(avg_pool1d(x, 200'000, {.stride = stride})))
      CHECK(mean == doctest::Approx(0.1).epsilon(1e-5).scale(0));
  }
}

TEST_CASE("the two pooling engines agree") {
  manual_seed(4);
  const RestoreGpuSettings restore;
  for (const Case& c : cases()) {
    CAPTURE(c.input);
    std::vector<Computation> poolings = linear_poolings(c);
    poolings.push_back(maxima_alone(c));
    const Variable x = randn(c.input);
    for (const Computation& pool : poolings) {
      set_pooling_engine(PoolingEngine::ember);
      const Variables own = outcome_on(Device::cuda(), pool, {x});
      set_pooling_engine(PoolingEngine::cudnn);
      check_all_close(outcome_on(Device::cuda(), pool, {x}), own, pooled_alike);
    }
  }
}
