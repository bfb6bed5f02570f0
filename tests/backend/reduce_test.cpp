#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail {
namespace {

using Kind = Reduce::Kind;
using Values = std::vector<double>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Tensor tensor_of(const Values& values, const Shape& shape, DType dtype) {
  const Tensor wide = Tensor::empty(shape, DType::float64);
  std::ranges::copy(values, wide.data<double>());
  return converted(wide, dtype);
}

/// Integers from -8 to 8 times `scale`, so there are many ties.
Tensor random_tensor(const Shape& shape, DType dtype, double scale = 0.25) {
  static std::minstd_rand engine;
  Values values(static_cast<std::size_t>(shape.numel()));
  for (double& value : values) value = (static_cast<double>(engine() % 17) - 8) * scale;
  return tensor_of(values, shape, dtype);
}

Values elements_of(const Tensor& tensor) {
  const Tensor wide = contiguous(tensor, DType::float64);
  return {wide.data<double>(), wide.data<double>() + wide.numel()};
}

/// The elements behind each result, in row-major order.
std::vector<Values> lines_of(const Tensor& input, DimSet dims) {
  Dims order;
  for (const bool reduced : {false, true}) {
    for (int dim = 0; dim < input.dim(); ++dim) {
      if (dims.contains(dim) == reduced) order.push_back(dim);
    }
  }
  const Values all = elements_of(input.view(input.layout().permute(order)));
  const std::int64_t count = dims.reduce(input.shape(), true).numel();
  const std::int64_t length = input.numel() / count;
  std::vector<Values> lines;
  for (std::int64_t i = 0; i < count; ++i) {
    lines.emplace_back(all.begin() + i * length, all.begin() + (i + 1) * length);
  }
  return lines;
}

double reduce_by_definition(const Reduce& plan, const Values& line) {
  const auto total = [&](auto term) {
    double sum = 0;
    for (const double x : line) sum += term(x);
    return sum;
  };
  const auto count = static_cast<double>(line.size());
  const double sum = std::accumulate(line.begin(), line.end(), 0.0);
  const auto variance = [&] {
    return total([&](double x) { return (x - sum / count) * (x - sum / count); }) /
           (count - plan.parameter);
  };
  switch (plan.kind) {
    case Kind::sum: return sum;
    case Kind::mean: return sum / count;
    case Kind::prod: return std::accumulate(line.begin(), line.end(), 1.0, std::multiplies());
    case Kind::max: return std::ranges::max(line);
    case Kind::min: return std::ranges::min(line);
    case Kind::any: return total([](double x) { return x != 0; }) > 0 ? 1 : 0;
    case Kind::all: return total([](double x) { return x == 0; }) > 0 ? 0 : 1;
    case Kind::logsumexp: return std::log(total([](double x) { return std::exp(x); }));
    case Kind::variance: return variance();
    case Kind::stddev: return std::sqrt(variance());
    default:
      return std::pow(total([&](double x) { return std::pow(std::abs(x), plan.parameter); }),
                      1 / plan.parameter);
  }
}

Tensor reduced(const Reduce& plan, const Tensor& input, DimSet dims, DType dtype) {
  Tensor out = Tensor::empty(dims.reduce(input.shape(), true), dtype);
  backend_for(out).reduce(plan, input, dims, out);
  return out;
}

bool are_close(const Values& got, const Values& expected, double tolerance) {
  return std::ranges::equal(got, expected, [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * (1 + std::abs(b));
  });
}

void on_each_target(FunctionRef<void()> check) {
  const SimdTarget before = simd_target();
  for (const SimdTarget target : supported_simd_targets()) {
    INFO(to_string(target));
    set_simd_target(target);
    check();
  }
  set_simd_target(before);
}

/// Contiguous, with its first and last dimensions swapped in memory, with gaps, and broadcast.
std::vector<Tensor> layouts_of(const Shape& shape, DType dtype, double scale) {
  const int last = shape.size() - 1;
  Shape swapped = shape;
  std::swap(swapped[0], swapped[last]);
  Shape doubled = shape;
  doubled[last] *= 2;
  const Tensor gaps = random_tensor(doubled, dtype, scale);
  return {random_tensor(shape, dtype, scale),
          random_tensor(swapped, dtype, scale).transpose(0, last),
          gaps.view(gaps.layout().slice(last, 1, shape[last], 2)),
          random_tensor(shape, dtype, scale).narrow(last, 0, 1).expand(shape)};
}

void check_reducer(Kind kind, double parameter, const Tensor& input, DimSet dims) {
  const bool locates = kind == Kind::max || kind == Kind::min;
  const DType dtype = is_floating(input.dtype()) ? widened(input.dtype()) : DType::int64;
  const Reduce plan{.kind = kind, .parameter = parameter};
  Values expected;
  Values positions;
  for (const Values& line : lines_of(input, dims)) {
    expected.push_back(reduce_by_definition(plan, line));
    positions.push_back(
        static_cast<double>(std::ranges::find(line, expected.back()) - line.begin()));
  }
  INFO(static_cast<int>(kind), " of ", input.dtype(), input.shape(), " strides ", input.strides(),
       " to ", dims.reduce(input.shape(), true));
  on_each_target([&] {
    const Tensor out = reduced(plan, input, dims, dtype);
    CHECK(are_close(elements_of(out), expected, dtype == DType::float32 ? 1e-5 : 1e-11));
    if (!locates) return;
    const Reduce locating{.kind = kind, .positions = out.empty_like(DType::int64)};
    CHECK(elements_of(reduced(locating, input, dims, dtype)) == expected);
    CHECK(elements_of(locating.positions) == positions);
  });
}

DimSet dims_in(unsigned bits) {
  DimSet dims;
  for (int dim = 0; dim < max_rank; ++dim) {
    if ((bits >> dim & 1U) != 0) dims.insert(dim);
  }
  return dims;
}

TEST_CASE("reductions cover every set of dimensions in every layout") {
  for (const Shape& shape : {Shape{1}, Shape{4099}, Shape{37, 3}, Shape{19, 1031}, Shape{300, 17},
                             Shape{18, 2, 21}, Shape{2, 33, 3, 2}}) {
    for (const Tensor& input : layouts_of(shape, DType::float32, 0.25)) {
      for (unsigned bits = 0; bits < 1U << shape.size(); ++bits) {
        for (const Kind kind : {Kind::sum, Kind::max, Kind::logsumexp, Kind::variance}) {
          check_reducer(kind, 0, input, dims_in(bits));
        }
      }
    }
  }
}

TEST_CASE("every reducer takes every dtype") {
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int32, DType::int64,
                            DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const bool floats = is_floating(dtype);
    for (const int dim : {0, 1}) {
      const DimSet dims = DimSet::only(dim);
      check_reducer(Kind::prod, 0, random_tensor({5, 6}, dtype, floats ? 0.25 : 1), dims);
      const Tensor input = random_tensor({21, 290}, dtype, floats ? 0.25 : 1);
      for (const Kind kind : {Kind::sum, Kind::max, Kind::min, Kind::any, Kind::all}) {
        check_reducer(kind, 0, input, dims);
      }
      if (!floats) continue;
      for (const Kind kind : {Kind::mean, Kind::logsumexp, Kind::variance, Kind::stddev}) {
        check_reducer(kind, 1, input, dims);
      }
      for (const double order : {1.0, 2.0, 2.5}) check_reducer(Kind::norm, order, input, dims);
    }
  }
}

TEST_CASE("special values count wherever they stand") {
  on_each_target([] {
    for (const std::int64_t place : {0, 17, 4095, 4096, 4200}) {
      for (const int dim : {0, 1}) {
        const auto with = [&](double rest, double special, const Reduce& plan) {
          const Tensor input =
              filled(dim == 0 ? Shape{4201, 2} : Shape{2, 4201}, rest, DType::float32, {});
          fill(input.narrow(dim, place, std::min<std::int64_t>(2, 4201 - place)), special);
          return elements_of(reduced(plan, input, DimSet::only(dim), DType::float32))[1];
        };
        const Tensor positions = Tensor::empty(dim == 0 ? Shape{1, 2} : Shape{2, 1}, DType::int64);
        for (const Kind kind : {Kind::max, Kind::min}) {
          CHECK(std::isnan(with(infinity, not_a_number, {.kind = kind})));
          CHECK(std::isnan(with(-infinity, not_a_number, {.kind = kind, .positions = positions})));
          CHECK(positions.data<std::int64_t>()[1] == place);
        }
        const Reduce logsumexp{.kind = Kind::logsumexp};
        CHECK(std::isnan(with(-infinity, not_a_number, logsumexp)));
        CHECK(std::isnan(with(infinity, not_a_number, logsumexp)));
        CHECK(with(-infinity, -infinity, logsumexp) == -infinity);
        CHECK(with(-infinity, infinity, logsumexp) == infinity);
        CHECK(with(1000, infinity, logsumexp) == infinity);
        CHECK(with(-infinity, -0x1p100, logsumexp) == -0x1p100);
        CHECK(with(1, infinity, {.kind = Kind::sum}) == infinity);
        CHECK(with(0, not_a_number, {.kind = Kind::any}) == 1);
        CHECK(with(1, -3, {.kind = Kind::norm, .parameter = infinity}) == 3);
        CHECK(with(4, -3, {.kind = Kind::norm, .parameter = -infinity}) == 3);
      }
    }
  });
}

TEST_CASE("an empty line gives the neutral value") {
  const auto over_nothing = [](Kind kind) {
    const Tensor input = Tensor::empty({3, 0, 20}, DType::float32);
    return elements_of(reduced({.kind = kind}, input, DimSet::only(1), DType::float32)).back();
  };
  on_each_target([&] {
    CHECK(over_nothing(Kind::sum) == 0);
    CHECK(over_nothing(Kind::prod) == 1);
    CHECK(over_nothing(Kind::any) == 0);
    CHECK(over_nothing(Kind::all) == 1);
    CHECK(over_nothing(Kind::logsumexp) == -infinity);
    CHECK(std::isnan(over_nothing(Kind::mean)));
    CHECK(std::isnan(over_nothing(Kind::variance)));
  });
}

TEST_CASE("integers wrap and keep every digit") {
  const Tensor input = filled({35}, (std::int64_t{1} << 62) + 1, DType::int64, {});
  on_each_target([&] {
    const auto result = [&](Kind kind) {
      return *reduced({.kind = kind}, input, DimSet::all(1), DType::int64).data<std::int64_t>();
    };
    CHECK(result(Kind::sum) == 35 - (std::int64_t{1} << 62));
    CHECK(result(Kind::prod) == 1 - (std::int64_t{1} << 62));
    CHECK(result(Kind::max) == (std::int64_t{1} << 62) + 1);
  });
}

TEST_CASE("long float32 sums stay accurate, and far positions exact") {
  constexpr std::int64_t length = (1 << 24) + 4;
  const Tensor tenths = filled({length}, 0.1, DType::float32, {});
  on_each_target([&] {
    for (const Shape& shape : {Shape{length, 1}, Shape{length / 4, 4}}) {
      const Tensor sums = reduced({}, reshaped(tenths, shape), DimSet::only(0), DType::float32);
      CHECK(are_close({elements_of(sums)[0]}, {0.1 * static_cast<double>(shape[0])}, 1e-5));
    }
  });
  fill(tenths.select(0, length - 1), 1);
  const Reduce plan{.kind = Kind::max, .positions = Tensor::empty({1}, DType::int64)};
  CHECK(elements_of(reduced(plan, tenths, DimSet::all(1), DType::float32)) == Values{1});
  CHECK(*plan.positions.data<std::int64_t>() == length - 1);
}

TEST_CASE("a strided result of another dtype leaves its neighbours alone") {
  const Tensor input = random_tensor({40, 50}, DType::float32);
  const Tensor table = filled({40, 2}, 7, DType::float64, {});
  backend_for(input).reduce({}, input, DimSet::only(1), table.narrow(1, 0, 1));
  CHECK(elements_of(table.select(1, 0)) ==
        elements_of(reduced({}, input, DimSet::only(1), DType::float32)));
  CHECK(elements_of(table.select(1, 1)) == Values(40, 7));
}

TEST_CASE("shared among threads, reductions are right and keep their bits") {
  const int before = get_num_threads();
  const Tensor input = random_tensor({3, 700, 130}, DType::float32, 0.1);
  for (unsigned bits = 1; bits < 8; ++bits) {
    for (const Kind kind : {Kind::mean, Kind::logsumexp, Kind::stddev, Kind::min}) {
      set_num_threads(1);
      const Values alone =
          elements_of(reduced({.kind = kind}, input, dims_in(bits), DType::float32));
      for (const int threads : {2, 5}) {
        set_num_threads(threads);
        CHECK(elements_of(reduced({.kind = kind}, input, dims_in(bits), DType::float32)) == alone);
      }
      check_reducer(kind, 0, input, dims_in(bits));
    }
  }
  set_num_threads(before);
}

TEST_CASE("softmax and its gradient follow their definitions") {
  for (const Shape& shape : {Shape{3, 5, 2}, Shape{2, 70, 19}, Shape{40, 3, 300}}) {
    const Tensor x = random_tensor(shape, DType::float32);
    const Tensor g = random_tensor(shape, DType::float32);
    for (int dim = 0; dim < 3; ++dim) {
      const std::vector<Values> xs = lines_of(x, DimSet::only(dim));
      const std::vector<Values> gs = lines_of(g, DimSet::only(dim));
      for (const bool logarithm : {false, true}) {
        Values results;
        Values slopes;
        for (std::size_t i = 0; i < xs.size(); ++i) {
          const double log_total = reduce_by_definition({.kind = Kind::logsumexp}, xs[i]);
          const auto p = [&](std::size_t j) { return std::exp(xs[i][j] - log_total); };
          double pull = 0;
          for (std::size_t j = 0; j < xs[i].size(); ++j) pull += gs[i][j] * (logarithm ? 1 : p(j));
          for (std::size_t j = 0; j < xs[i].size(); ++j) {
            results.push_back(logarithm ? std::log(p(j)) : p(j));
            slopes.push_back(gs[i][j] * (logarithm ? 1 : p(j)) - p(j) * pull);
          }
        }
        const auto by_lines = [&](const Tensor& tensor) {
          return elements_of(
              tensor.view(tensor.layout().permute({dim == 0 ? 1 : 0, dim == 2 ? 1 : 2, dim})));
        };
        on_each_target([&] {
          const Tensor y = x.empty_like(DType::float32);
          const Tensor slope = x.empty_like(DType::float32);
          backend_for(x).softmax({dim, logarithm}, x, y);
          backend_for(x).softmax({dim, logarithm, g}, y, slope);
          CHECK(are_close(by_lines(y), results, 1e-6));
          CHECK(are_close(by_lines(slope), slopes, 1e-5));
        });
      }
    }
  }
}

TEST_CASE("cross entropy and its gradient follow their definitions") {
  constexpr std::int64_t rows = 300;
  constexpr std::int64_t ignored = 1;
  for (const std::int64_t classes : {3, 10, 16, 77}) {
    const Tensor x = random_tensor({rows, classes}, DType::float32);
    Values weights(static_cast<std::size_t>(classes));
    std::iota(weights.begin(), weights.end(), 1);
    const auto target_of = [&](std::int64_t row) { return row * 5 % classes; };
    Values targets;
    double counted = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      targets.push_back(static_cast<double>(target_of(row)));
      counted += target_of(row) == ignored ? 0 : weights[target_of(row)];
    }
    const std::vector<Values> lines = lines_of(x, DimSet::only(1));
    for (const double smoothing : {0.0, 0.25}) {
      double loss = 0;
      Values slopes;
      for (std::int64_t row = 0; row < rows; ++row) {
        const double log_total = reduce_by_definition({.kind = Kind::logsumexp}, lines[row]);
        Values shares = weights;
        for (std::int64_t c = 0; c < classes; ++c) {
          shares[c] *=
              smoothing / static_cast<double>(classes) + (c == target_of(row) ? 1 - smoothing : 0);
          if (target_of(row) == ignored) shares[c] = 0;
        }
        const double all = reduce_by_definition({}, shares);
        for (std::int64_t c = 0; c < classes; ++c) {
          loss += shares[c] * (log_total - lines[row][c]) / counted;
          slopes.push_back((std::exp(lines[row][c] - log_total) * all - shares[c]) * 1000 /
                           counted);
        }
      }
      const CrossEntropy plan{
          .targets = tensor_of(targets, {rows}, DType::int64),
          .weights = tensor_of(weights, {classes}, DType::float32),
          .ignored = ignored,
          .smoothing = smoothing,
          .saved_stats = Tensor::empty({CrossEntropy::saved_stats_size(rows)}, x.dtype())};
      on_each_target([&] {
        const Tensor out = Tensor::empty({}, DType::float32);
        const Tensor slope = x.empty_like(DType::float32);
        backend_for(x).cross_entropy(plan, x, {}, out);
        backend_for(x).cross_entropy(plan, x, tensor_of({1000}, {}, DType::float32), slope);
        CHECK(are_close(elements_of(out), {loss}, 1e-6));
        CHECK(are_close(elements_of(slope), slopes, 1e-6));
      });
    }
  }
}

}  // namespace
}  // namespace ember::detail
