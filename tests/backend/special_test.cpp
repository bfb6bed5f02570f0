// The functions that the C library lacks, lgamma, and the vector form of random numbers, on every
// target.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "framework/backend/backend.hpp"
#include "framework/backend/formulas/polygamma.hpp"
#include "framework/backend/formulas/random.hpp"
#include "tests/support/accuracy.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

using namespace ember;

namespace {

constexpr double special_ulp_limit = 8;

template <class T, class Exact>
void check_special(detail::Map map, const std::vector<T>& x, Exact exact) {
  const test::RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    const std::vector<T> results = test::run_kernel(map, x);
    std::vector<double> errors(x.size());
    for (std::size_t i = 0; i < x.size(); ++i)
      errors[i] = test::ulp_error(results[i], exact(x[i], results[i]));
    const auto worst = std::ranges::max_element(errors);
    INFO("target ", to_string(target), ", worst at ", x[worst - errors.begin()]);
    CHECK(*worst <= special_ulp_limit);
  }
}

}  // namespace

TEST_CASE_TEMPLATE("lgamma keeps its precision at its zeros and over the whole range", T, float,
                   double) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), Limits::max()};
  for (int i = -300; i < 3000; ++i) x.push_back(static_cast<T>(i) / 137);
  for (int k = 1; k < 120; ++k) {
    const T step = std::ldexp(T{1}, -k);
    x.insert(x.end(), {step, 1 / step, 1 - step, 1 + step, 2 - step, 2 + step});
  }
  check_special(detail::Map::lgamma, x, [](long double at, T) { return std::lgamma(at); });
}

TEST_CASE_TEMPLATE("erfinv inverts erf out to the last value below 1", T, float, double) {
  std::vector<T> x{T(1e-30)};
  for (int i = 1; i < 1000; ++i) x.push_back(static_cast<T>(i) / 1000);
  for (int k = 4; k <= 4 * std::numeric_limits<T>::digits; ++k)
    x.push_back(1 - std::exp2(static_cast<T>(-k) / 4));
  // A Newton step from a near result gives the exact one, and from a wrong result moves far.
  check_special(detail::Map::erfinv, x, [](long double at, long double y) {
    const long double excess = at < 0.5 ? std::erf(y) - at : (1 - at) - std::erfc(y);
    return y - excess * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi_v<long double>);
  });
}

TEST_CASE("digamma and polygamma have their known values") {
  using namespace std::numbers;
  const Variable x = from_values({1.0, 0.5, -0.5});
  const double at_half = -egamma - 2 * ln2;
  constexpr double zeta3 = 1.2020569031595943;
  const auto is_near = [](const Variable& got, const Variable& exact) {
    return detail::holds(all(abs(got - exact) <= 1e-14 * (1 + abs(exact))));
  };
  CHECK(is_near(digamma(x), from_values({-egamma, at_half, at_half + 2})));
  CHECK(is_near(polygamma(1, x), from_values({pi * pi / 6, pi * pi / 2, pi * pi / 2 + 4})));
  CHECK(is_near(polygamma(2, x), from_values({-2 * zeta3, -14 * zeta3, 16 - 14 * zeta3})));
  CHECK(is_near(polygamma(1, from_values({-1e15 - 0.5})), from_values({pi * pi})));
}

TEST_CASE_TEMPLATE("the vector forms of digamma and trigamma agree with the shared formulas", T,
                   float, double) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{Limits::infinity(),
                   -Limits::infinity(),
                   Limits::quiet_NaN(),
                   -T{0},
                   T(1e-12),
                   T(-1e-12),
                   T(1e30),
                   T(-1e30)};
  for (int i = -2000; i < 3000; ++i) x.push_back(static_cast<T>(i) / 136);
  const auto is_near = [](T got, long double exact) {
    return got == exact || (std::isnan(got) && std::isnan(exact)) ||
           std::abs(got - exact) < 16 * Limits::epsilon() * (1 + std::abs(exact));
  };
  const test::RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    const std::vector<T> first = test::run_kernel(detail::Map::digamma, x);
    const std::vector<T> second =
        test::run_kernel(detail::Map::polygamma, x, std::vector<T>(x.size(), 1));
    for (std::size_t i = 0; i < x.size(); ++i) {
      INFO("target ", to_string(target), ", at ", x[i]);
      REQUIRE(is_near(first[i], detail::special::digamma<long double>(x[i])));
      REQUIRE(is_near(second[i], detail::special::polygamma<long double>(x[i], 1)));
    }
  }
}

TEST_CASE("a norm of any order keeps its precision over the whole range") {
  using Limits = std::numeric_limits<double>;
  std::vector<double> x{0, -1, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min()};
  for (int i = -400; i < 400; ++i) x.push_back(std::pow(i % 2 == 0 ? -5.3 : 1.003, i));
  const test::RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const double ord : {3.0, -1.5, 0.3, 2500.0}) {
      const test::Numbers norms =
          test::numbers(vector_norm(from_values(x).unsqueeze(1), 1, {.ord = ord}));
      for (std::size_t i = 0; i < x.size(); ++i) {
        INFO("target ", to_string(target), ", order ", ord, ", at ", x[i]);
        const double term = std::pow(std::abs(x[i]), ord);
        if (std::fpclassify(term) == FP_SUBNORMAL) continue;
        REQUIRE(test::ulp_error(norms[i], std::pow(term, 1 / ord)) <= special_ulp_limit);
      }
    }
  }
}

TEST_CASE_TEMPLATE("every target draws the numbers of the shared formulas", S, float, double,
                   BFloat16) {
  using namespace detail;
  using T = Widened<S>;
  using Kind = Distribution::Kind;
  constexpr std::int64_t per_block = RandomBlock<T>().size();
  constexpr std::int64_t count = 4096 + 37;
  constexpr std::int64_t first = (per_block << 32) - 8;  // the block's low word wraps
  constexpr double rounding = std::same_as<S, T> ? 16 * std::numeric_limits<T>::epsilon() : 0x1p-7;
  const RandomState state{.seed = 0x0123456789ABCDEF, .draws = 0x500000007};
  const test::RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    INFO("target ", to_string(target));
    set_simd_target(target);
    const Tensor uniform = Tensor::empty({count}, dtype_of<S>);
    const Tensor normal = Tensor::empty({count}, dtype_of<S>);
    backend_for(uniform).random({Kind::uniform, 1, 3, first}, state, uniform);
    backend_for(normal).random({Kind::normal, 1, 3, first}, state, normal);
    int wrong_uniform = 0;
    int wrong_normal = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const auto block = static_cast<std::uint64_t>((first + i) / per_block);
      const T flat = scale_uniform<S>(uniform_block<T>(state, block)[i % per_block], T{1}, T{3});
      const T bell = scale_normal<S>(normal_block<T>(state, block)[i % per_block], T{1}, T{3});
      wrong_uniform += convert<T>(uniform.data<const S>()[i]) == flat ? 0 : 1;
      const double error = std::abs(convert<T>(normal.data<const S>()[i]) - bell);
      wrong_normal += error <= rounding * (1 + std::abs(bell)) ? 0 : 1;
    }
    CHECK(wrong_uniform == 0);
    CHECK(wrong_normal == 0);
  }
}
