#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("binary cross entropy is accurate in both tails, and smooth at zero") {
  const Variable x = from_values<float>({-30, 30, -1e30F, 0}, {4}, {.requires_grad = true});
  const Variable y = from_values<float>({0, 1, 1, 1});
  const Variable losses = binary_cross_entropy_with_logits(x, y, {.reduction = Reduction::none});
  const Variable slopes = grad(losses.sum(), {x}, {.create_graph = true})[0];
  const double tiny = std::exp(-30);
  const Variable expected_losses = from_values<double>({tiny, tiny, 1e30, std::log(2)});
  assert_close((losses / expected_losses).to(DType::float32), ones({4}));
  assert_close((slopes / from_values<double>({tiny, -tiny, -1, -0.5})).to(DType::float32),
               ones({4}));
  CHECK(grad(slopes[3], {x})[0][3].item<double>() == 0.25);
}

TEST_CASE("nll_loss gives ignored items no gradient, whatever they hold") {
  const Variable x = log(from_values<float>({0, 1, 1, 0}, {2, 2})).requires_grad_();
  CHECK(nll_loss(x, ints({-100, 0})).item<double>() == 0);
  const Variable none_count = nll_loss(x, ints({-100, -100}), {.weight = ones({2})});
  CHECK(std::isnan(none_count.item<double>()));
  CHECK(numbers(grad(none_count, {x})[0]) == Numbers{0, 0, 0, 0});
}

TEST_CASE("a 16-bit loss does not overflow where its mean fits") {
  const Variable x = from_values<float>({256, 0}).to(DType::float16);
  assert_close(mse_loss(x, zeros_like(x)), full({}, 32768, {.dtype = DType::float16}));
}

TEST_CASE("losses refuse bad arguments by name") {
  const Variable x = zeros({2, 3});
  CHECK_REFUSED(nll_loss(x, ints({0, 3})), "nll_loss: target 3 at position 1 is outside the 3");
  CHECK_REFUSED(nll_loss(x, zeros({2})), "class indices [2], but got float32 [2]");
  CHECK_REFUSED(mse_loss(x, zeros({2})), "mse_loss: ");
  CHECK_REFUSED(l1_loss(ints({1}), ints({1})), "l1_loss: ");
  CHECK_REFUSED(huber_loss(x, x, {.delta = 0}), "delta must be positive, but is 0");
  CHECK_REFUSED(binary_cross_entropy_with_logits(x, zeros({3})), "shape [2, 3], but got [3]");
  CHECK_REFUSED(binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({2})}),
                "pos_weight of shape [2] does not broadcast");
}
