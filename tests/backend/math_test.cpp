// The vector math functions against the C library, and the 16-bit conversions against the scalar
// ones, on every target. tests/tools/ulp_sweep.cpp goes deeper into the unary float32 functions.

#include <doctest/doctest.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>

#include "framework/backend/simd.hpp"
#include "tests/support/accuracy.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using detail::Map;
using test::run_kernel;

namespace {

template <class Body>
void on_every_target(Body body) {
  const test::RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    INFO("target ", to_string(target));
    set_simd_target(target);
    body();
  }
}

/// The ends of the range and the places where a function changes its method, with their
/// neighbours, in both signs.
template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const T value : std::initializer_list<T>{0,
                                                Limits::min(),
                                                Limits::epsilon() / 4,
                                                0.1F,
                                                0.5,
                                                1,
                                                std::sqrt(T{2}),
                                                1.5,
                                                std::acos(T{0}),
                                                2,
                                                3,
                                                4,
                                                10,
                                                20,
                                                0x1p17,
                                                1 / Limits::epsilon(),
                                                2 / Limits::epsilon(),
                                                std::log(Limits::max()),
                                                std::log(Limits::denorm_min()),
                                                Limits::max(),
                                                Limits::quiet_NaN()}) {
    for (const T near :
         {std::nextafter(value, T{0}), value, std::nextafter(value, Limits::infinity())}) {
      values.insert(values.end(), {near, -near});
    }
  }
  return values;
}

/// Appends numbers of either sign whose binary exponents are spread over [low, high).
template <class T>
void add_sample(std::vector<T>& values, int low, int high, std::mt19937_64& random) {
  for (int i = 0; i < 3000; ++i) {
    const double significand = 1 + static_cast<double>(random() >> 12) * 0x1p-52;
    const int exponent = low + static_cast<int>(random() % (high - low));
    values.push_back(
        static_cast<T>(std::ldexp(random() % 3 == 0 ? -significand : significand, exponent)));
  }
}

template <class T>
void add_whole_range(std::vector<T>& values, std::mt19937_64& random) {
  using Limits = std::numeric_limits<T>;
  add_sample(values, Limits::min_exponent - Limits::digits, Limits::max_exponent, random);
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}

template <class T, class Exact, class... Rest>
void check_map(Map map, Exact exact, double limit, const std::vector<T>& first,
               const Rest&... rest) {
  std::vector<long double> expected(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) expected[i] = exact(first[i], rest[i]...);

  on_every_target([&] {
    const std::vector<T> results = run_kernel(map, first, rest...);
    std::vector<double> errors;
    std::vector<T> alone;
    for (std::size_t i = 0; i < first.size(); ++i) {
      errors.push_back(test::ulp_error(results[i], expected[i]));
      alone.push_back(run_kernel(map, std::vector{first[i]}, std::vector{rest[i]}...)[0]);
    }
    const auto worst = std::ranges::max_element(errors) - errors.begin();
    const std::array inputs{first[worst], rest[worst]...};
    INFO("worst at ", inputs.front(), " and ", inputs.back(), ", with ", results[worst]);
    CHECK(errors[worst] <= limit);
    CHECK_MESSAGE(same_bits(results, alone), "a result depends on its neighbours");
  });
}

template <class From, class To>
void check_conversion(const std::vector<From>& from) {
  std::vector<To> expected(from.size());
  std::ranges::transform(from, expected.begin(), [](From value) { return static_cast<To>(value); });
  on_every_target([&] {
    std::vector<To> got(from.size());
    detail::cpu::convert_kernel(dtype_of<From>, dtype_of<To>)(from.data(), got.data(),
                                                              std::ssize(from));
    CHECK(same_bits(got, expected));
  });
}

}  // namespace

TEST_CASE_TEMPLATE("unary math functions agree with the C library", T, float, double) {
  std::mt19937_64 random(1);
  std::vector<T> x = special_values<T>();
  add_whole_range(x, random);
  add_sample(x, -4, 4, random);
  add_sample(x, 4, 20, random);
  std::ranges::shuffle(x, random);
  for (const auto& function : test::unary_functions<long double>) {
    INFO(std::string(function.name));
    check_map(function.map, function.exact, test::ulp_limit, x);
  }
}

TEST_CASE_TEMPLATE("binary math functions agree with the C library", T, float, double) {
  std::mt19937_64 random(2);
  std::vector<T> a;
  std::vector<T> b;
  const std::vector<T> specials = special_values<T>();
  for (const T x : specials) {
    a.insert(a.end(), specials.size(), x);
    b.insert(b.end(), specials.begin(), specials.end());
  }
  add_whole_range(a, random);
  add_whole_range(b, random);
  add_whole_range(a, random);
  add_sample(b, -3, 1, random);
  add_sample(a, -2, 2, random);
  add_sample(b, -2, 9, random);
  add_sample(a, 10, std::numeric_limits<T>::digits + 2, random);
  add_sample(b, -1, 1, random);
  for (int i = 1; i < 2000; ++i) {
    // Quotients next to whole numbers, and bases next to -1 with large whole exponents.
    a.insert(a.end(), {static_cast<T>(i) * T(0.1), -1 + static_cast<T>(i) * T(1e-7)});
    b.insert(b.end(), {T(0.1), static_cast<T>(i * 301)});
  }

  using Wide = long double;
  check_map(Map::pow, [](Wide x, Wide y) { return std::pow(x, y); }, 1, a, b);
  check_map(Map::atan2, [](Wide x, Wide y) { return std::atan2(x, y); }, test::ulp_limit, a, b);
  check_map(Map::fmod, [](Wide x, Wide y) { return std::fmod(x, y); }, 0, a, b);
}

TEST_CASE("gelu keeps its precision far into the tail") {
  std::vector<float> x;
  for (int i = -12000; i <= 6000; ++i) x.push_back(static_cast<float>(i) / 1000);
  on_every_target([&] {
    const std::vector<float> results = run_kernel(Map::gelu, x);
    int wrong = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      const double exact = at * std::erfc(-at / std::sqrt(2.0)) / 2;
      wrong += std::abs(results[i] - exact) <= 1e-7 * (5 + at * at) * std::abs(exact) ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(run_kernel(Map::gelu, std::vector{-3e38F, -20.0F, 3e38F}) ==
          std::vector{0.0F, 0.0F, 3e38F});
  });
}

TEST_CASE("gelu's gradient keeps its precision far into the tail") {
  std::vector<float> x;
  for (int i = -12000; i <= 6000; ++i) x.push_back(static_cast<float>(i) / 1000);
  on_every_target([&] {
    const auto slopes = [](const std::vector<float>& at) {
      return run_kernel(Map::gelu_backward, std::vector(at.size(), 1.0F), at);
    };
    const std::vector<float> results = slopes(x);
    int wrong = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      const double cdf = std::erfc(-at / std::sqrt(2.0)) / 2;
      const double bend = at * std::exp(-at * at / 2) * 0.3989422804014327;
      const double limit = 1e-7 * (5 + at * at) * (cdf + std::abs(bend));
      wrong += std::abs(results[i] - (cdf + bend)) <= limit ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(slopes({-3e38F, -20, 20, 3e38F}) == std::vector<float>{0, 0, 1, 1});
  });
}

TEST_CASE("results that a float can hold are exact") {
  using Floats = std::vector<float>;
  on_every_target([] {
    CHECK(run_kernel(Map::exp, Floats{0}) == Floats{1});
    CHECK(run_kernel(Map::sigmoid, Floats{0, 200}) == Floats{0.5, 1});
    CHECK(run_kernel(Map::tanh, Floats{-30, 10}) == Floats{-1, 1});
    CHECK(run_kernel(Map::erf, Floats{-30, 4}) == Floats{-1, 1});
    CHECK(run_kernel(Map::log2, Floats{0x1p-149, 0.5, 1024}) == Floats{-149, -1, 10});
    CHECK(run_kernel(Map::pow, Floats{-3, 10, 49, 2, 0.3F}, Floats{15, 7, 0.5, -149, 1}) ==
          Floats{-14348907, 1e7, 7, 0x1p-149, 0.3F});
  });
}

TEST_CASE_TEMPLATE("16-bit floats convert alike in vectors and alone", Half, Float16, BFloat16) {
  std::vector<Half> halves;
  std::vector<float> floats;
  for (std::uint32_t code = 0; code <= 0xFFFF; ++code) {
    halves.push_back(std::bit_cast<Half>(static_cast<std::uint16_t>(code)));
    // Ties of both formats, and their neighbours.
    for (const std::uint32_t low :
         {0x0, 0x1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000}) {
      floats.push_back(std::bit_cast<float>(code << 16 | low));
    }
  }
  halves.emplace_back(1);  // a tail
  floats.push_back(1);
  check_conversion<Half, float>(halves);
  check_conversion<float, Half>(floats);
}
