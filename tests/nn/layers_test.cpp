#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("BatchNorm tracks statistics in training, and uses them after eval") {
  nn::BatchNorm1d norm(1, {.eps = 0, .momentum = std::nullopt});
  CHECK(norm.state_dict().size() == 5);
  CHECK(numbers(norm(from_values<float>({1, 3}, {2, 1}))) == Numbers{-1, 1});
  CHECK(numbers(norm(from_values<float>({2, 6}, {1, 1, 2}))) == Numbers{-1, 1});
  CHECK(numbers(norm.running_mean) == Numbers{3});
  CHECK(numbers(norm.running_var) == Numbers{5});
  CHECK_REFUSED(norm(ones({1, 1})), "more than one value per channel");
  CHECK_REFUSED(norm(ones({2, 3})), "weight must hold 3 floats");
  CHECK_REFUSED(norm(ones({2, 1, 2, 2})), "BatchNorm1d: expected an input");
  CHECK(norm.num_batches_tracked.item<int>() == 2);

  norm.eval();
  const Variable x = full({1, 1}, 13.0, {.requires_grad = true});
  const Variable y = norm(x);
  CHECK(y.item<double>() == doctest::Approx(10 / std::sqrt(5)));
  norm.train();
  (void)norm(from_values<float>({0, 100}, {2, 1}));
  y.backward();
  CHECK(x.grad().item<double>() == doctest::Approx(1 / std::sqrt(5)));

  nn::BatchNorm2d plain(1, {.eps = 0, .affine = false, .track_running_stats = false});
  plain.eval();
  CHECK(plain.state_dict().empty());
  CHECK(numbers(plain(from_values<float>({49999, 50001}, {1, 1, 1, 2}))) == Numbers{-1, 1});
}

TEST_CASE("Dropout drops its share, keeps the mean, and rests after eval") {
  manual_seed(0);
  nn::Sequential model(nn::Dropout(0.25), nn::Flatten());
  const Variable x = full({100, 20, 20}, 3.0, {.requires_grad = true});
  const Variable y = model(x);
  CHECK(y.shape() == Shape{100, 400});
  CHECK(all(logical_or(y == 0, y == 4)).item<bool>());
  CHECK(std::abs(y.mean().item<double>() - 3) < 0.03);
  y.sum().backward();
  assert_close(x.grad().flatten(1) * 3, y.detach());
  model.eval();
  CHECK(all(model(x) == 3).item<bool>());
  CHECK(all(dropout(x, {.p = 1}) == 0).item<bool>());
  CHECK_REFUSED(dropout(x, {.p = 1.5}), "p must be from 0 to 1");
}

TEST_CASE("GroupNorm and Upsample, and what they refuse") {
  CHECK(numbers(nn::GroupNorm(2, 4, {.eps = 0})(from_values<float>({1, 3, 9, 5}, {1, 4}))) ==
        Numbers{-1, 1, 1, -1});
  CHECK_REFUSED(nn::GroupNorm(3, 4), "4 channels cannot be divided into 3 groups");

  const Variable line = from_values<float>({0, 4}, {1, 1, 2});
  CHECK(numbers(nn::Upsample({.scale_factor = 2})(line)) == Numbers{0, 0, 4, 4});
  CHECK(numbers(interpolate(line, {.size = 4, .mode = Interpolation::linear})) ==
        Numbers{0, 1, 3, 4});
  CHECK_REFUSED(interpolate(line, {}), "either size or scale_factor");
  CHECK_REFUSED(interpolate(line, {.scale_factor = 0.25}), "takes an extent of 2 to 0");
  CHECK_REFUSED(interpolate(line, {.size = {2, 2}}), "size");
}
