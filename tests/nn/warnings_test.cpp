#include "tests/support/warnings.hpp"

#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

TEST_CASE("a loss that broadcasts warns once for each cause") {
  const Warnings warnings;
  (void)mse_loss(ones({3}), ones({3}));
  CHECK(warnings.count() == 0);
  for (const int rows : {3, 3, 4}) CHECK(mse_loss(ones({rows, 1}), zeros({rows})).item() == 1);
  CHECK(warnings.only("mse_loss: the input [3, 1] and the target [3] differ in shape"));
  const Variable column = ones({3, 1});
  (void)l1_loss(column, ones({3}));
  (void)huber_loss(column, ones({3}));
  (void)smooth_l1_loss(column, ones({3}));
  (void)kl_div(column, ones({3}));
  CHECK(warnings.count() == 5);
}

TEST_CASE("a handler may be silent, or throw each time") {
  const Warnings warnings;
  set_warning_handler([](const std::string& message) { throw Error(message); });
  for (int i = 0; i < 2; ++i) CHECK_REFUSED(mse_loss(ones({3, 1}), ones({3})), "differ in shape");
  const WarningHandler throwing = set_warning_handler({});
  CHECK(mse_loss(ones({3, 1}), ones({3})).item() == 0);
  CHECK_REFUSED(throwing("it was returned"), "it was returned");
  CHECK(warnings.count() == 0);
}

TEST_CASE("a parameter that is replaced by a constant is reported, unless it is frozen") {
  const Warnings warnings;
  nn::Sequential model(nn::Linear(2, 2));
  auto& layer = model.at<nn::Linear>(0);
  bool is_mistake = false;
  SUBCASE("replaced") {
    layer.weight = ones({2, 2});
    is_mistake = true;
  }
  SUBCASE("replaced after it was frozen and thawed") {
    model.requires_grad_(false);
    model.requires_grad_(true);
    layer.weight = ones({2, 2});
    is_mistake = true;
  }
  SUBCASE("by a leaf") { layer.weight = ones({2, 2}).requires_grad_(); }
  SUBCASE("by a frozen one") { layer.weight = ones({2, 2}).requires_grad_(false); }
  SUBCASE("only frozen") { layer.weight.requires_grad_(false); }
  SUBCASE("frozen before") {
    model.requires_grad_(false);
    layer.weight = ones({2, 2});
  }
  SUBCASE("frozen after") {
    layer.weight = ones({2, 2});
    model.requires_grad_(false);
  }
  (void)to_string(model);
  CHECK(warnings.count() == 0);
  for (int i = 0; i < 2; ++i) (void)model.parameters();
  CHECK((is_mistake ? warnings.only("0.weight was replaced") : warnings.count() == 0));
}

TEST_CASE("a parameter that is replaced behind its optimizer is reported, unless it is tied") {
  const Warnings warnings;
  nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2));
  optim::SGD optimizer(model.parameters());
  const auto step = [&] {
    optimizer.zero_grad();
    model(ones({2})).sum().backward();
    optimizer.step();
  };
  model.at<nn::Linear>(1).weight = model.at<nn::Linear>(0).weight;
  step();
  CHECK(warnings.count() == 0);
  model.at<nn::Linear>(1).bias = ones({2}).requires_grad_();
  step();
  step();
  CHECK(warnings.only("1.bias was replaced after the optimizer was made"));
}

}  // namespace
}  // namespace ember::test
