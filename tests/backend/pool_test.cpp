// Every method of pooling against a plain loop, and what pooling refuses.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "tests/support/checks.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

using Int = std::int64_t;
using Ints = std::vector<Int>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr Int most = std::numeric_limits<Int>::max();

/// One window along one axis.
struct Window {
  Ints inside;
  Int padded = 0;  ///< the taps on the input or its padding
};
using Windows = std::vector<Window>;

/// None, if a window would be empty.
Windows sliding(Int n, Int kernel, Int stride, Int padding, Int dilation, bool ceil_mode) {
  Windows windows;
  const Int limit = n + padding + (ceil_mode ? stride - 1 : 0);
  for (Int start = -padding; start + (kernel - 1) * dilation < limit; start += stride) {
    if (ceil_mode && start >= n && start + stride + (kernel - 1) * dilation >= limit) break;
    Window& window = windows.emplace_back();
    for (Int tap = 0, at = start; tap < kernel; ++tap, at += dilation) {
      if (at >= 0 && at < n) window.inside.push_back(at);
      if (at < n + padding) ++window.padded;
    }
    if (window.inside.empty()) return {};
  }
  return windows;
}

Windows adaptive(Int n, Int count) {
  Windows windows(count);
  for (Int w = 0; w < count; ++w) {
    for (Int at = w * n / count; at * count < (w + 1) * n; ++at) windows[w].inside.push_back(at);
  }
  return windows;
}

enum class PoolKind : std::uint8_t { max, mean, sum };

/// A pooling in three dimensions, of which the first may have extent 1.
struct PoolProblem {
  PoolKind kind = PoolKind::max;
  Shape shape;
  Spatial kernel;
  Spatial output_size;  ///< if it is adaptive
  MaxPoolOptions options{.padding = {}, .dilation = {}};
  bool count_padding = false;
  std::optional<Int> divisor;
  std::array<Windows, 3> windows;

  [[nodiscard]] Variable pooled(const Variable& x) const {
    const auto& [stride, padding, dilation, ceil_mode] = options;
    if (!output_size.empty()) {
      return (kind == PoolKind::max ? adaptive_max_pool3d : adaptive_avg_pool3d)(x, output_size);
    }
    if (kind == PoolKind::max) return max_pool3d(x, kernel, options);
    if (kind == PoolKind::sum) return sum_pool3d(x, kernel, {stride, padding, ceil_mode});
    return avg_pool3d(x, kernel, {stride, padding, ceil_mode, count_padding, divisor});
  }

  [[nodiscard]] Variable indices(const Variable& x) const {
    return output_size.empty() ? max_pool3d_with_indices(x, kernel, options).indices
                               : adaptive_max_pool3d_with_indices(x, output_size).indices;
  }

  [[nodiscard]] Int taps_per_plane() const {
    Int product = 1;
    for (const Windows& axis : windows) {
      Int taps = 0;
      for (const Window& window : axis) taps += std::ssize(window.inside);
      product *= taps;
    }
    return product;
  }
};

/// Besides any windows, those that have paths of their own.
enum class Style : std::uint8_t { global, abutting, any };

void add_sliding_axis(PoolProblem& problem, Int n, Style style, Dice& dice) {
  Int kernel = style == Style::global ? n : std::gcd(n, Int{2 + dice.below(3)});
  Int stride = kernel;
  Int dilation = 1;
  Int padding = 0;
  if (style == Style::any && (n > 1 || dice.one_in(4))) {
    kernel = 1 + dice.below(dice.one_in(4) ? std::min<Int>(6 * n, 80) : 4);
    stride = 1 + dice.below(dice.one_in(6) ? 12 : 2);
    if (problem.kind == PoolKind::max && dice.one_in(4)) dilation += dice.below(4);
    if (!dice.one_in(3)) padding = dice.below((kernel - 1) * dilation + 1);
  }
  problem.windows[problem.kernel.size()] =
      sliding(n, kernel, stride, padding, dilation, problem.options.ceil_mode);
  problem.kernel.push_back(kernel);
  problem.options.stride.push_back(stride);
  problem.options.padding.push_back(padding);
  problem.options.dilation.push_back(dilation);
}

/// A large one is cut into many tiles, and shared among threads.
PoolProblem draw_problem(Dice& dice, bool large) {
  PoolProblem problem;
  problem.kind = static_cast<PoolKind>(dice.below(3));
  problem.options.ceil_mode = dice.one_in(2);
  const bool is_adaptive = problem.kind != PoolKind::sum && dice.one_in(5);
  if (problem.kind == PoolKind::mean && !is_adaptive) {
    problem.count_padding = dice.one_in(2);
    if (dice.one_in(4)) problem.divisor = dice.one_in(2) ? 7 : -3;
  }
  const auto style = static_cast<Style>(std::min(dice.below(10), 2));
  const int axes = 1 + dice.below(3);
  const Int longest = large ? std::array{40000, 400, 50}[axes - 1] : 36 / axes;
  for (const Int place : dice.permutation(3)) {
    const Int n = place < axes ? 1 + dice.below(longest) : 1;
    if (is_adaptive) {
      const Int count = dice.one_in(2) ? 1 + dice.below(2 * n) : std::max<Int>(n / 3, 1);
      problem.windows[problem.shape.size()] = adaptive(n, count);
      problem.output_size.push_back(count);
    } else {
      add_sliding_axis(problem, n, style, dice);
    }
    problem.shape.push_back(n);
  }
  problem.shape.insert(0, large ? 1 + 50000 / problem.shape.numel() : 1 + dice.below(40));
  return problem;
}

/// Multiples of a quarter, whose sums are exact, with many ties and zeros of both signs.
Numbers draw_numbers(Dice& dice, Int count) {
  const int rarity = std::array{2, 50, 3000, 1 << 30}[dice.below(4)];
  const int range = dice.one_in(3) ? 2 : 200;
  const bool mostly_lowest = dice.one_in(8);
  Numbers values(count);
  for (double& value : values) {
    value = dice.below(range) * (dice.one_in(2) ? 0.25 : -0.25);
    if (range == 2 && value > 0) value = -value;
    if (dice.one_in(rarity)) value = std::array{inf, -inf, -inf, std::nan("")}[dice.below(4)];
    if (mostly_lowest && !dice.one_in(10)) value = -inf;
  }
  return values;
}

struct Expected {
  Numbers values;
  Numbers indices;
  Numbers gradient;
  Numbers magnitudes;  ///< of the terms of each gradient
};

/// Adds the outcome of one window, whose elements are `at` in the plane that starts at `plane`.
void pool_plainly(const PoolProblem& problem, const Ints& at, Int padded, Int plane,
                  const double* x, double g, Expected& expected) {
  const Int* const end = at.data() + at.size();
  double* const gradient = expected.gradient.data() + plane;
  double* const magnitudes = expected.magnitudes.data() + plane;
  x += plane;
  if (problem.kind == PoolKind::max) {
    Int best = at[0];
    for (const Int* i = at.data(); i < end && !std::isnan(x[best]); ++i) {
      if (!(x[*i] <= x[best])) best = *i;
    }
    expected.values.push_back(x[best]);
    expected.indices.push_back(static_cast<double>(best));
    gradient[best] += g;
    return;
  }
  const Int count = problem.count_padding ? padded : std::ssize(at);
  const auto divisor =
      static_cast<double>(problem.kind == PoolKind::sum ? 1 : problem.divisor.value_or(count));
  const double share = g / divisor;
  const double magnitude = std::abs(share);
  double sum = 0;
  for (const Int* i = at.data(); i < end; ++i) {
    sum += x[*i];
    gradient[*i] += share;
    magnitudes[*i] += magnitude;
  }
  expected.values.push_back(sum / divisor);
}

Expected pool_plainly(const PoolProblem& problem, const Numbers& x, const Numbers& g) {
  Expected expected{{}, {}, Numbers(x.size()), Numbers(x.size())};
  const Shape& shape = problem.shape;
  std::vector<Window> boxes;
  for (const Window& deep : problem.windows[0]) {
    for (const Window& high : problem.windows[1]) {
      for (const Window& wide : problem.windows[2]) {
        Window& box = boxes.emplace_back(Ints(), deep.padded * high.padded * wide.padded);
        for (const Int d : deep.inside) {
          for (const Int h : high.inside) {
            const Int row = (d * shape[2] + h) * shape[3];
            for (const Int w : wide.inside) box.inside.push_back(row + w);
          }
        }
      }
    }
  }
  const double* upstream = g.data();
  for (Int plane = 0; plane < shape.numel(); plane += shape.numel() / shape[0]) {
    for (const Window& box : boxes) {
      pool_plainly(problem, box.inside, box.padded, plane, x.data(), *upstream++, expected);
    }
  }
  return expected;
}

/// Counts the elements that are further than `tolerance * scale` from the expected.
Int mismatches(const Variable& result, const Numbers& expected, double tolerance,
               const Numbers& scale) {
  const Numbers actual = numbers(result);
  REQUIRE(actual.size() == expected.size());
  Int count = 0;
  const double* want = expected.data();
  const double* size = scale.data();
  for (const double *got = actual.data(), *end = got + actual.size(); got < end;
       ++got, ++want, ++size) {
    if (*got == *want || (std::isnan(*got) && std::isnan(*want))) continue;
    if (!std::isfinite(*want) || !(std::abs(*got - *want) <= tolerance * std::abs(*size))) ++count;
  }
  return count;
}

bool same_signs(const Variable& result, const Numbers& expected) {
  return std::ranges::equal(numbers(result), expected,
                            [](double a, double b) { return std::signbit(a) == std::signbit(b); });
}

void check_problem(const PoolProblem& problem, Dice& dice) {
  const DType dtype = dice.one_in(3) ? DType::float64 : DType::float32;
  const double tolerance = dtype == DType::float32 ? 1e-5 : 1e-12;
  const auto& [deep, high, wide] = problem.windows;
  const Shape pooled{problem.shape[0], deep.size(), high.size(), wide.size()};
  const Numbers x = draw_numbers(dice, problem.shape.numel());
  const Numbers g = draw_numbers(dice, pooled.numel());
  const Expected expected = pool_plainly(problem, x, g);
  const Variable input = from_values<double>(x, problem.shape).to(dtype);
  const Variable upstream = from_values<double>(g, pooled).to(dtype);

  for (const SimdTarget target : supported_simd_targets()) {
    CAPTURE(target);
    set_simd_target(target);
    const Variable leaf = input.detach().requires_grad_();
    const Variable result = problem.pooled(leaf);
    REQUIRE(result.shape() == pooled);
    result.backward(upstream);
    CHECK(mismatches(result, expected.values, tolerance / 50, expected.values) == 0);
    CHECK(mismatches(leaf.grad(), expected.gradient, tolerance, expected.magnitudes) == 0);
    if (problem.kind != PoolKind::max) continue;
    const Variable inferred = problem.pooled(input);
    CHECK(mismatches(inferred, expected.values, 0, expected.values) == 0);
    CHECK(same_signs(inferred, expected.values));
    CHECK(mismatches(problem.indices(input), expected.indices, 0, expected.indices) == 0);
  }
}

void check_random_problems(std::uint64_t seed, int count, bool large) {
  const RestoreSettings restore;
  Dice dice(seed);
  while (count > 0) {
    const PoolProblem problem = draw_problem(dice, large);
    const MaxPoolOptions& options = problem.options;
    INFO("kind ", problem.kind, ", shape ", problem.shape, ", kernel ", problem.kernel, ", stride ",
         options.stride, ", padding ", options.padding, ", dilation ", options.dilation,
         ", ceil_mode ", options.ceil_mode, ", output_size ", problem.output_size);
    const Int taps = problem.taps_per_plane() * problem.shape[0];
    if (taps == 0) {
      CHECK_REFUSED(problem.pooled(zeros(problem.shape)), "window");
    } else if (taps < (large ? 1'500'000 : 100'000)) {
      set_num_threads(1 + dice.below(3));
      check_problem(problem, dice);
      --count;
    }
  }
}

TEST_CASE("pooling equals a plain loop on small random geometry") {
  check_random_problems(1, 600, false);
}

TEST_CASE("pooling equals a plain loop across tiles and threads" * doctest::test_suite("threads")) {
  check_random_problems(2, 60, true);
}

TEST_CASE("pooling gives the same bits for any number of threads") {
  const RestoreSettings restore;
  const Variable x = randn({5, 150, 150}).requires_grad_();
  const auto outcome = [&](int threads) {
    set_num_threads(threads);
    const Variable y = avg_pool2d(x, 7, {.stride = {1, 2}, .padding = 3});
    return numbers(cat({y.flatten(), grad(y.square().sum(), {x})[0].flatten()}));
  };
  CHECK(outcome(1) == outcome(3));
}

TEST_CASE("long windows, and elements in many windows, keep their precision") {
  constexpr Int n = 1 << 20;
  const auto error = [](const Variable& x, double exact) {
    return amax(abs(x.detach().to(DType::float64) / exact - 1).flatten(), 0).item<double>();
  };
  const Variable tenths = full({1, 2 * n}, 0.1).requires_grad_();
  CHECK(error(avg_pool1d(tenths, n + 1, {.stride = 1}), 0.1) < 1e-5);
  CHECK(error(adaptive_avg_pool1d(tenths, 1), 0.1) < 1e-5);
  CHECK(error(adaptive_avg_pool1d(tenths, 3), 0.1) < 1e-5);

  const Variable one = ones({1, 1}).requires_grad_();
  const MaxPoolOptions everywhere{.stride = 1, .padding = n - 1};
  for (const Variable& y : {max_pool1d(one, n, everywhere), adaptive_avg_pool1d(one, n)}) {
    CHECK(error(grad((y * 0.1).sum(), {one})[0], 0.1 * n) < 1e-5);
  }
}

TEST_CASE("16-bit floats are pooled in float32") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Variable x = randn({2, 9, 40}).to(dtype).requires_grad_();
    const Variable wide = x.detach().to(DType::float32).requires_grad_();
    for (const auto pool : {+[](const Variable& v) { return max_pool2d(v, 3, {.stride = 1}); },
                            +[](const Variable& v) { return avg_pool2d(v, 5, {.stride = 2}); }}) {
      REQUIRE(pool(x).dtype() == dtype);
      CHECK(numbers(pool(x)) == numbers(pool(wide).to(dtype)));
      CHECK(numbers(grad(pool(x).sum(), {x})[0]) ==
            numbers(grad(pool(wide).sum(), {wide})[0].to(dtype)));
    }
  }
}

TEST_CASE("geometry is 64-bit") {
  constexpr Int huge = Int{1} << 60;
  const Variable x = from_values<float>({1, 5, 2}, {1, 3}).requires_grad_();
  CHECK(numbers(max_pool1d(x, huge, {.stride = huge / 2, .padding = huge - 2})) == Numbers{5, 5});
  CHECK(numbers(max_pool1d(x, 3, {.stride = 1, .padding = huge, .dilation = huge})) == numbers(x));
  const Variable first = sum_pool1d(x, 2, {.stride = huge});
  CHECK(numbers(first) == Numbers{6});
  CHECK(numbers(grad(first.sum(), {x})[0]) == Numbers{1, 1, 0});
  CHECK(avg_pool1d(empty({0, huge}), 2).shape() == Shape{0, huge / 2});
}

TEST_CASE("pooling refuses impossible geometry, and shows the numbers") {
  const Variable x = zeros({1, 4, 6});
  CHECK_REFUSED(max_pool2d(x, 5), "max_pool2d: dimension 1 has extent 4, with kernel 5, stride 5");
  CHECK_REFUSED(max_pool2d(x, {2, 2, 2}), "kernel_size is [2, 2, 2]; expected one number");
  CHECK_REFUSED(max_pool2d(x, {2, 0}), "kernel_size is [2, 0]; expected at least 1");
  CHECK_REFUSED(max_pool2d(x, 2, {.dilation = 0}), "dilation is [0]");
  CHECK_REFUSED(sum_pool2d(x, 2, {.stride = -1}), "sum_pool2d: stride is [-1]");
  CHECK_REFUSED(avg_pool2d(x, 2, {.padding = -1}), "padding is [-1]");
  CHECK_REFUSED(avg_pool2d(x, 2, {.padding = 2}), "window 0 holds no input element");
  CHECK_REFUSED(max_pool1d(x, 2, {.stride = 1, .padding = 7, .dilation = 7}), "window 6 holds no");
  CHECK_REFUSED(avg_pool1d(zeros({2, 0}), 2, {.padding = 1}), "holds no input element");
  CHECK_REFUSED(avg_pool2d(x, 2, {.divisor_override = 0}), "divisor_override must not be 0");
  CHECK_REFUSED(max_pool3d(x, 1), "shape [1, 4, 6]; expected 4 dimensions, or 5");
  CHECK_REFUSED(max_pool2d(x.to(DType::int64), 2), "int64");
  CHECK_REFUSED(adaptive_avg_pool2d(x, -1), "output_size is [-1]");
  CHECK_REFUSED(adaptive_max_pool1d(zeros({2, 0}), 1), "shape [2, 0]");

  CHECK_REFUSED(max_pool1d(x, 3, {.dilation = most}),
                "9223372036854775807: its positions overflow");
  CHECK_REFUSED(max_pool1d(x, 2, {.stride = most}), "overflow");
  CHECK_REFUSED(sum_pool1d(x, most, {.stride = 1, .padding = most - 1}), "overflow");
  CHECK_REFUSED(sum_pool2d(x, most / 4, {.stride = 1, .padding = most / 4 - 1}), "64-bit");
  CHECK_REFUSED(adaptive_avg_pool1d(x, most / 2), "windows on 6 elements overflow");
}

TEST_CASE("the modules pool and unpool") {
  const Variable x = from_values<float>({1, 4, 3, 2, 9, 0, 0, 7, 8, 9}, {1, 2, 5});
  CHECK(numbers(nn::Sequential(nn::MaxPool2d(2), nn::SumPool1d(2))(x)) == Numbers{12});
  CHECK(numbers(nn::AvgPool1d(2, {.stride = 3})(x)) == Numbers{2.5, 5.5, 0, 8.5});
  CHECK(numbers(nn::AdaptiveAvgPool2d({1, 5})(x)) == Numbers{0.5, 2, 5, 5, 9});
  CHECK(numbers(nn::AdaptiveMaxPool2d(1).with_indices(x).indices) == Numbers{4});

  const auto [values, indices] = nn::MaxPool2d(2).with_indices(x);
  const nn::MaxUnpool2d unpool(2);
  CHECK(numbers(unpool(values, indices, x.shape())) == Numbers{0, 4, 0, 0, 0, 0, 0, 0, 8, 0});
  CHECK(unpool(values, indices - 1).shape() == Shape{1, 2, 4});
  CHECK_REFUSED(unpool(values, indices),
                "index 8 at position 1 is outside a result of extents [2, 4]");
  CHECK_REFUSED(unpool(values, indices, {2, 6}), "expected an extent within 1 of 4 where it has 6");
  CHECK_REFUSED(unpool(values, indices, {5}), "expected 2 or 3 extents");
  CHECK_REFUSED(unpool(values, indices[0]), "the indices have shape [1, 2]");
  CHECK_REFUSED(unpool(values, values), "float32");
}

}  // namespace
}  // namespace ember::test
