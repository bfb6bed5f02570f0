#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a normalized shape may be a number or any list in braces") {
  const std::size_t width = 6;
  CHECK(nn::LayerNorm({384}).weight.shape() == Shape{384});
  CHECK(nn::RMSNorm({width}).weight.shape() == Shape{6});
  CHECK(nn::LayerNorm({2, width}).weight.shape() == Shape{2, 6});
  CHECK(nn::RMSNorm({width}, {.eps = 0.1}).weight.shape() == Shape{6});
  CHECK(nn::LayerNorm{5, {}}.weight.shape() == Shape{5});
}

TEST_CASE("InstanceNorm uses each item's statistics, or after eval those it has tracked") {
  const Variable x = from_values({1.0F, 3.0F, 10.0F, 14.0F}, {2, 1, 2});
  const nn::InstanceNorm1d plain(1, {.eps = 0});
  CHECK(plain.state_dict().empty());
  CHECK(check_close(plain(x).flatten(), from_values({-1.0F, 1.0F, -1.0F, 1.0F})));
  CHECK(check_close(plain(x[1]), plain(x)[1]));

  nn::InstanceNorm1d tracking(1, {.momentum = 1, .affine = true, .track_running_stats = true});
  CHECK(tracking.state_dict().size() == 5);
  (void)tracking(x);
  CHECK(tracking.running_mean.item() == doctest::Approx(7));
  CHECK(tracking.running_var.item() == doctest::Approx(5));
  tracking.eval();
  CHECK(check_close(tracking(x), (x - 7) / std::sqrt(5 + 1e-5)));

  CHECK_REFUSED(plain(ones({4})), "InstanceNorm1d: expected an input");
  CHECK_REFUSED(plain(ones({4, 1, 1})), "instance_norm: use_input_stats needs more than one");
  CHECK_REFUSED(tracking(ones({2, 3, 2})), "instance_norm: weight must hold 3");
  const Warnings warnings;
  (void)plain(randn({2, 3, 2}));
  CHECK(warnings.only("num_features is 1"));
}
