#include <algorithm>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("sequences") {
  CHECK(numbers(arange(3)) == Numbers{0, 1, 2});
  CHECK(arange(3).dtype() == DType::int64);
  CHECK(numbers(arange(5, 0, -2)) == Numbers{5, 3, 1});
  CHECK(numbers(arange(0, 1, 0.25)) == Numbers{0, 0.25, 0.5, 0.75});
  CHECK(arange(2, 2).numel() == 0);
  CHECK(arange(2, 2, -1).numel() == 0);
  CHECK(arange(INT64_MAX - 3, INT64_MAX).to_vector<std::int64_t>().back() == INT64_MAX - 1);
  CHECK(numbers(linspace(-1, 1, 5)) == Numbers{-1, -0.5, 0, 0.5, 1});
  CHECK(numbers(linspace(3, 7, 1)) == Numbers{3});
  CHECK(from_values(std::vector<bool>{true, false}).to_vector<bool>() ==
        std::vector<bool>{true, false});
}

TEST_CASE("random numbers have the right distribution") {
  manual_seed(1);
  for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16}) {
    CAPTURE(dtype);
    const Variable uniform = rand({200'000}, {.dtype = dtype}).to(DType::float64);
    CHECK(std::abs(uniform.mean().item<double>() - 0.5) < 0.005);
    CHECK(amin(uniform).item<double>() >= 0);
    CHECK(amax(uniform).item<double>() < 1);
    const Variable normal = randn({200'000}, {.dtype = dtype}).to(DType::float64);
    CHECK(std::abs(normal.mean().item<double>()) < 0.01);
    CHECK(std::abs(var(normal).item<double>() - 1) < 0.02);
    CHECK(std::abs(pow(normal, 4).mean().item<double>() - 3) < 0.1);
  }
  const Variable dice = randint(-2, 4, {60'000});
  for (int face = -2; face < 4; ++face)
    CHECK(std::abs((dice == face).sum().item<int>() - 10'000) < 400);

  Numbers shuffled = numbers(randperm(1000));
  CHECK_FALSE(std::ranges::is_sorted(shuffled));
  std::ranges::sort(shuffled);
  CHECK(shuffled == numbers(arange(1000)));
}

TEST_CASE("a seed gives the same numbers on any number of threads, and generators are apart") {
  const auto draw = [](int threads) {
    const RestoreSettings restore;
    set_num_threads(threads);
    manual_seed(7);
    return numbers(randn({50'001}) + randperm(50'001));
  };
  CHECK(draw(1) == draw(2));
  CHECK(draw(1) == draw(5));

  Generator own(7);
  const RandomState before = default_generator().state();
  CHECK(numbers(rand({4}, {.generator = &own})) != numbers(rand({4}, {.generator = &own})));
  CHECK(default_generator().state() == before);
}
