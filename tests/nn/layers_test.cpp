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
  CHECK_REFUSED(interpolate(line, {.size = 1, .antialias = true}),
                "not for Interpolation::nearest");
  CHECK_REFUSED(interpolate(line, {}), "either size or scale_factor");
  CHECK_REFUSED(interpolate(line, {.scale_factor = 0.25}), "takes an extent of 2 to 0");
  CHECK_REFUSED(interpolate(line, {.size = {2, 2}}), "size");
}

TEST_CASE("LayerNorm and RMSNorm, and what they refuse") {
  const Variable x = from_values<float>({1, 7, -2, 2}, {2, 2});
  const nn::LayerNorm norm(2, {.eps = 0, .bias = false});
  CHECK(numbers(norm(x)) == Numbers{-1, 1, -1, 1});
  CHECK(norm.state_dict().size() == 1);
  assert_close(nn::RMSNorm(2)(x), from_values<float>({0.2F, 1.4F, -1, 1}, {2, 2}));
  CHECK(nn::LayerNorm({3, 4}).bias.shape() == Shape{3, 4});
  CHECK_REFUSED(norm(ones({2, 3})), "normalized_shape must be one or more last extents");
  CHECK_REFUSED(layer_norm(x, 2, {.bias = ones({1, 2})}), "bias must hold 2 floats as [2]");
  CHECK_REFUSED(rms_norm(ints({1}), 1), "rms_norm");
}

TEST_CASE("each activation module calls its function, with its options") {
  const Variable x = linspace(-8, 8, 12).reshape({2, 6});
  const auto check = [&](auto module, const Variable& expected) {
    CHECK(numbers(nn::Sequential(std::move(module))(x)) == numbers(expected));
  };
  check(nn::Identity(), x);
  check(nn::ReLU6(), relu6(x));
  check(nn::LogSigmoid(), logsigmoid(x));
  check(nn::SiLU(), silu(x));
  check(nn::LeakyReLU({.negative_slope = 0.5}), leaky_relu(x, {.negative_slope = 0.5}));
  check(nn::ELU({2}), elu(x, {.alpha = 2}));
  check(nn::GELU(), gelu(x));
  check(nn::GELU({.approximate = GeluForm::tanh}), gelu(x, {.approximate = GeluForm::tanh}));
  check(nn::Softplus(), softplus(x));
  check(nn::Hardtanh({.max_val = 3}), clamp(x, -1, 3));
  check(nn::Hardsigmoid(), hardsigmoid(x));
  check(nn::Hardswish(), hardswish(x));
  check(nn::Mish(), mish(x));
  check(nn::SELU(), selu(x));
  check(nn::PReLU(6), leaky_relu(x, {.negative_slope = 0.25}));
  check(nn::Softmax(0), softmax(x, 0));
  check(nn::LogSoftmax(1), log_softmax(x, 1));
  check(nn::GLU(), glu(x));
  CHECK_REFUSED(prelu(x, ones({2})), "one for each channel");
  CHECK_REFUSED(glu(ones({3})), "cannot be halved");
}

TEST_CASE("each loss module calls its function, and keeps its weights as buffers") {
  const Variable x = rand({2, 3});
  const Variable y = rand({2, 3});
  const Variable labels = ints({2, 0});
  const auto same = [](const Variable& a, const Variable& b) { return numbers(a) == numbers(b); };
  CHECK(same(nn::NLLLoss({.ignore_index = 0})(x, labels), -x[0][2]));
  CHECK(same(nn::BCEWithLogitsLoss()(x, y), binary_cross_entropy_with_logits(x, y)));
  CHECK(same(nn::BCELoss()(x, y), binary_cross_entropy(x, y)));
  CHECK(same(nn::MSELoss({.reduction = Reduction::none})(x, y), square(x - y)));
  CHECK(same(nn::L1Loss()(x, y), l1_loss(x, y)));
  CHECK(same(nn::HuberLoss({.delta = 0.1})(x, y), huber_loss(x, y, {.delta = 0.1})));
  CHECK(same(nn::SmoothL1Loss({.beta = 0})(x, y), l1_loss(x, y)));
  CHECK(same(nn::KLDivLoss()(x, y), kl_div(x, y)));
  CHECK_REFUSED(binary_cross_entropy(x + 1.5, y), "call binary_cross_entropy_with_logits");

  const Variable weight = ones({3});
  nn::CrossEntropyLoss loss({.weight = weight, .reduction = Reduction::sum});
  loss.to(DType::float64);
  CHECK(weight.dtype() == DType::float32);
  loss.load_state_dict({{"weight", full({3}, 2.0)}});
  assert_close(loss(x, labels), 4 * cross_entropy(x, labels));
}

TEST_CASE("each pooling module calls its function") {
  const auto same = [](const Variable& a, const Variable& b) { return numbers(a) == numbers(b); };
  const Variable line = randn({1, 2, 6});
  const Variable cube = randn({1, 2, 4, 4, 4});
  CHECK(same(nn::MaxPool1d(2)(line), max_pool1d(line, 2)));
  CHECK(same(nn::SumPool2d(2)(cube[0]), sum_pool2d(cube[0], 2)));
  CHECK(same(nn::SumPool3d(2)(cube), sum_pool3d(cube, 2)));
  CHECK(same(nn::AdaptiveMaxPool1d(3)(line), max_pool1d(line, 2)));
  CHECK(same(nn::AdaptiveMaxPool3d(2)(cube), max_pool3d(cube, 2)));
  assert_close(nn::AdaptiveAvgPool1d(3)(line), avg_pool1d(line, 2));
  assert_close(nn::AdaptiveAvgPool3d(2)(cube), avg_pool3d(cube, 2));
  const auto [peaks, places] = nn::MaxPool1d(2).with_indices(line);
  CHECK(same(nn::MaxUnpool1d(2)(peaks, places), max_unpool1d(peaks, places, 2)));
  const auto [tops, corners] = nn::MaxPool3d(2).with_indices(cube);
  CHECK(same(nn::MaxUnpool3d(2)(tops, corners), max_unpool3d(tops, corners, 2)));
}

TEST_CASE("from_values takes an array, and item a double by default") {
  const std::array observation{1.0F, -2.0F};
  CHECK(numbers(from_values(observation)) == Numbers{1, -2});
  CHECK(nn::Sigmoid()(from_values(observation, {1, 2}).sum() + 1).item() == 0.5);
}
