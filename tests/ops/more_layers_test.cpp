// What the table and the conformance cases cannot show of CTC, the margin losses, sampling on a
// grid, pixel shuffles and the random layers.

#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("ctc_loss ignores what its padding holds, with either backward") {
  for (const bool create_graph : {false, true}) {
    const Variable clean = log_softmax(randn({4, 1, 3}), 2).requires_grad_();
    const Variable padded = cat({clean, full({2, 1, 3}, NAN)});
    const Variable loss = ctc_loss(padded, ints({1, 2, -7, 0}).view({1, 4}), ints({4}), ints({2}));
    const Variable expected = ctc_loss(clean, ints({1, 2}), ints({4}), ints({2}));
    assert_close(loss, expected);
    const Variable found = grad(loss, {padded}, {.create_graph = create_graph})[0];
    assert_close(found, cat({grad(expected, {clean})[0], zeros({2, 1, 3})}));
  }
}

TEST_CASE("ctc_loss has a finite gradient at impossible classes") {
  const Variable log_probs = log(from_values({0.0, 1.0, 0.5, 0.5}).view({2, 2})).requires_grad_();
  const Variable loss = ctc_loss(log_probs, ints({1}), ints({2}), ints({1}));
  CHECK(loss.item() == doctest::Approx(0));
  assert_close(grad(loss, {log_probs})[0], from_values({0.0, -1.0, -0.5, -0.5}).view({2, 2}));
}

TEST_CASE("a compiled ctc_loss replays with other lengths") {
  const nn::CTCLoss loss;
  const auto step = [&](const Variables& in) {
    const Variable labels = (remainder(arange(4), 2) + 1).view({2, 2});
    return grad(loss(log_softmax(in[0], 2), labels, in[1] + 3, in[1]), {in[0]})[0];
  };
  const auto compiled = compile(step);
  for (int call = 0; call < 5; ++call) {
    const Variable logits = randn({5, 2, 3}, {.requires_grad = true});
    const Variable lengths = ints({call % 3, 2});
    assert_close(compiled({logits, lengths}), step({logits, lengths}));
  }
  CHECK(compiled.stats().replays > 0);
}

TEST_CASE("ctc_loss names what is wrong with its arguments") {
  const Variable x = zeros({4, 2, 3});
  const Variable labels = ints({1, 2, 1});
  const Variable frames = ints({4, 4});
  const Variable lengths = ints({2, 1});
  CHECK_REFUSED(ctc_loss(x, labels, ints({4, 5}), lengths),
                "input_lengths must be from 0 to 4, but that of sequence 1 is 5");
  CHECK_REFUSED(ctc_loss(x, labels, ints({4}), lengths), "expected input_lengths [2]");
  CHECK_REFUSED(ctc_loss(x, labels, frames, ints({1, 1})), "add up to 2");
  CHECK_REFUSED(ctc_loss(x, ints({1, 3, 1}), frames, lengths), "target 3 at position 1");
  CHECK_REFUSED(ctc_loss(x, labels, frames, lengths, {.blank = 2}), "which is the blank");
  CHECK_REFUSED(ctc_loss(x, labels, frames, lengths, {.blank = 3}), "outside the 3 classes");
  CHECK_REFUSED(ctc_loss(x, ones({3}), frames, lengths), "targets must hold integers");
}

TEST_CASE("the margin losses are modules too") {
  const Variable a = from_values({1.0, 0.0});
  const Variable b = from_values({0.0, 2.0});
  CHECK(nn::MarginRankingLoss({.margin = 0.5})(a, b, ints({1, 1})).item() == 1.25);
  CHECK(nn::CosineEmbeddingLoss()(a, b, ints({1})[0]).item() == 1);
  CHECK(nn::TripletMarginLoss({.p = 1, .eps = 0})(a, b, a).item() == 4);
  CHECK_REFUSED(margin_ranking_loss(a, b.unsqueeze(1), a), "a target of one rank");
}

TEST_CASE("grid_sample takes nothing from the edge for a point far outside") {
  const Variable image = full({1, 1, 2, 2}, INFINITY);
  const Variable grid = from_values({-1e30F, 0.0F, 0.0F, INFINITY, 2.0F, 2.0F}).view({1, 1, 3, 2});
  CHECK(numbers(grid_sample(image, grid)) == Numbers{0, 0, 0});
  CHECK(std::isnan(grid_sample(ones({1, 1, 2, 2}), full({1, 1, 1, 2}, NAN)).item()));
  CHECK_REFUSED(grid_sample(image, grid.to(DType::float64)), "a grid of the input's dtype float32");
}

TEST_CASE("grid_sample's two backwards agree on many points and channels") {
  using enum GridSamplePadding;
  manual_seed(0);
  const Variable image = randn({2, 11, 5, 6}, {.dtype = DType::float64}).requires_grad_();
  const Variable grid = randn({2, 7, 5, 2}, {.dtype = DType::float64}).requires_grad_();
  for (const auto mode : {GridSampleMode::bilinear, GridSampleMode::nearest}) {
    for (const auto padding : {zeros, border, reflection}) {
      const auto gradients = [&](bool create_graph) {
        return grad(grid_sample(image, grid, {mode, padding}).square().sum(), {image, grid},
                    {.create_graph = create_graph});
      };
      for (const int i : {0, 1}) assert_close(gradients(false)[i], gradients(true)[i]);
    }
  }
}

TEST_CASE("grid_sample reaches the last pixel of a side that float32 cannot count") {
  const Variable image = zeros({1, 1, 1, (1 << 24) + 4}, {DType::float16});
  image.select(3, -1).fill_(3);
  const Variable corner = ones({1, 1, 1, 2}, {DType::float16});
  CHECK(grid_sample(image, corner, {.align_corners = true}).item() == 3);
}

TEST_CASE("interpolate's gradient is its transpose, on rows that fill vectors") {
  manual_seed(0);
  const Variable x = randn({2, 2, 9, 21}, {.dtype = DType::float64}).requires_grad_();
  for (const std::int64_t height : {4, 20}) {
    const Variable y = interpolate(x, {.size = {height, 19}, .mode = Interpolation::cubic});
    const Variable product = (y * randn_like(y)).sum();
    assert_close((grad(product, {x})[0] * x).sum(), product);
  }
}

TEST_CASE("cross_entropy of pixels is that of their rows, whatever is masked or ignored") {
  manual_seed(0);
  Variable logits = randn({2, 5, 37});
  const Variable targets = randint(0, 4, {2, 37});
  logits.select(1, 4).fill_(-INFINITY);
  logits = where((targets == 1).unsqueeze(1), NAN, logits).requires_grad_();
  const Variable upstream = randn({2, 37});
  for (const double smoothing : {0.0, 0.25}) {
    const CrossEntropyOptions options{.weight = from_values({1.0F, 2.0F, 3.0F, 0.5F, 0.0F}),
                                      .ignore_index = 1,
                                      .reduction = Reduction::none,
                                      .label_smoothing = smoothing};
    const Variable found = cross_entropy(logits, targets, options);
    const Variable expected =
        cross_entropy(logits.transpose(1, 2).flatten(0, 1), targets.flatten(), options)
            .view({2, 37});
    assert_close(found, expected);
    assert_close(grad((found * upstream).sum(), {logits})[0],
                 grad((expected * upstream).sum(), {logits})[0]);
  }
}

TEST_CASE("a pixel shuffle is a copy, even where nothing moves") {
  const Variable x = ones({4, 1, 1});
  pixel_shuffle(x, 2).zero_();
  pixel_unshuffle(x, 1).zero_();
  CHECK(x.sum().item() == 4);
}

TEST_CASE("gumbel_softmax draws each category with its probability") {
  const Variable shares = from_values({0.125F, 0.0F, 0.375F, 0.5F}).unsqueeze(1);
  const Variable logits = log(shares).expand({4, 20'000}).clone().requires_grad_();
  const auto draw = [&](bool hard) {
    Generator generator(1);
    return gumbel_softmax(logits, {.tau = 0.5, .hard = hard, .dim = 0, .generator = &generator});
  };
  const Variable hard = draw(true);
  CHECK(all(logical_or(hard == 0, hard == 1)).item<bool>());
  CHECK(max(abs(mean(hard, 1, {.keepdim = true}) - shares)).item() < 0.015);
  assert_close(grad(hard[0].sum(), {logits})[0], grad(draw(false)[0].sum(), {logits})[0]);
  CHECK_REFUSED(gumbel_softmax(logits, {.tau = 0}), "tau must be positive");
}

TEST_CASE("dropout2d drops whole channels") {
  manual_seed(0);
  const Variable y = dropout2d(ones({50, 40, 2, 3}), {.p = 0.75}).flatten(2);
  assert_close(amin(y, 2), amax(y, 2));
  CHECK(all(logical_or(y == 0, y == 4)).item<bool>());
  CHECK(std::abs(mean(y).item() - 1) < 0.2);
  CHECK_REFUSED(dropout2d(ones({2, 3})), "dropout2d: expected an input [batch, channels");
}
