// What has no weight adds nothing: no NaN, and no rounding.

#include <cmath>
#include <limits>
#include <numbers>

#include "tests/support/gradients.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();
constexpr double no_number = std::numeric_limits<double>::quiet_NaN();

TEST_CASE("cross entropy leaves out a class without a share") {
  const Variable logits = leaf({-endless, 0, 0}, {1, 3});
  const Variable soft = cross_entropy(logits, from_values({0.0, 0.25, 0.75}, {1, 3}));
  CHECK(soft.item() == doctest::Approx(std::numbers::ln2));
  CHECK(slope(soft, logits) == Numbers{0, 0.25, -0.25});
  CHECK(cross_entropy(logits, from_values({0.5, 0.5, 0.0}, {1, 3})).item() == endless);

  const Variable weight = constant({0, 1, 1});
  const Variable smoothed =
      cross_entropy(logits, ints({1}), {.weight = weight, .label_smoothing = 0.3});
  CHECK(smoothed.item() == doctest::Approx(0.9 * std::numbers::ln2));
  CHECK(slope(smoothed, logits)[0] == 0);
  const Variable rows = logits.expand({2, 3});
  CHECK(cross_entropy(rows, ints({0, 1}), {.weight = weight}).item() ==
        doctest::Approx(std::numbers::ln2));
  const Variable picked = nll_loss(rows - 1, ints({0, 1}), {.weight = weight});
  CHECK(picked.item() == 1);
  CHECK(slope(picked, logits) == Numbers{0, -1, 0});
}

TEST_CASE("the losses of each element have their limits at infinite inputs") {
  const Variable x = leaf({endless, -endless, endless, -endless});
  const Variable labels = constant({1, 0, 0, 1});
  const Variable binary =
      binary_cross_entropy_with_logits(x, labels, {.reduction = Reduction::none});
  CHECK(numbers(binary) == Numbers{0, 0, endless, endless});
  CHECK(slope(binary, x) == Numbers{0, 0, 1, -1});
  CHECK(binary_cross_entropy_with_logits(x, labels, {.weight = constant({1, 1, 0, 0})}).item() ==
        0);
  CHECK(numbers(binary_cross_entropy_with_logits(
            x, labels, {.reduction = Reduction::none, .pos_weight = constant({0})})) ==
        Numbers{0, 0, endless, 0});

  for (const Variable& loss :
       {l1_loss(x, labels), huber_loss(x, labels), smooth_l1_loss(x, labels)}) {
    CHECK(loss.item() == endless);
    CHECK(slope(loss, x) == Numbers{0.25, -0.25, 0.25, -0.25});
  }
  CHECK(mse_loss(x, labels).item() == endless);

  const Variable logs = leaf({-endless, 0});
  for (const bool log_target : {false, true}) {
    const Variable loss = kl_div(logs, log_target ? logs.detach() : constant({0, 1}),
                                 {.reduction = KlReduction::sum, .log_target = log_target});
    CHECK(loss.item() == 0);
    CHECK(slope(loss, logs) == Numbers{0, -1});
  }
}

TEST_CASE("a hidden NaN does not reach a query") {
  const Variable value = from_values({2.0, 4.0, no_number}, {3, 1});
  const Variable zero = zeros({3, 1}, doubles);
  const Variable shown = from_values({true, true, false});
  CHECK(numbers(scaled_dot_product_attention(zero, zero, value, {.attn_mask = shown})) ==
        Numbers{3, 3, 3});
  const Numbers causal =
      numbers(scaled_dot_product_attention(zero, zero, value, {.is_causal = true}));
  CHECK(causal[0] == 2);
  CHECK(causal[1] == 3);
  CHECK(std::isnan(causal[2]));
}

TEST_CASE("hidden keys and values that are not finite change no result and no gradient") {
  const RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      for (const std::int64_t queries : {1, 45}) {
        for (const bool is_causal : {false, true}) {
          manual_seed(2);
          const Variables clean = {randn({2, queries, 8}).to(dtype), randn({2, 150, 8}).to(dtype),
                                   randn({2, 150, 5}).to(dtype)};
          const Variable shown = is_causal ? arange(150) < 20 : remainder(arange(150), 3) != 1;
          // With is_causal, the queries from 20 on see the faults.
          const std::int64_t unharmed = is_causal ? std::min<std::int64_t>(queries, 20) : queries;
          const auto results = [&](int which, double fault, bool create_graph) {
            Variables x;
            for (const Variable& input : clean) x.push_back(input.clone());
            if (which > 0) x[which][{Slice(), logical_not(shown)}] = fault;
            for (const Variable& input : x) input.requires_grad_();
            const Variable out = scaled_dot_product_attention(
                x[0], x[1], x[2],
                {.attn_mask = is_causal ? Variable() : shown, .is_causal = is_causal});
            Variables found = grad(out.sum(), x, {.create_graph = create_graph});
            if (is_causal) found = {found[0].slice(1, 0, unharmed)};
            found.push_back(out.slice(1, 0, unharmed));
            return found;
          };
          for (const bool create_graph : {false, true}) {
            const Variables expected = results(0, 0, create_graph);
            for (const auto& [which, fault] :
                 {std::pair(1, no_number), {2, no_number}, {2, endless}}) {
              const Variables found = results(which, fault, create_graph);
              for (std::size_t i = 0; i < found.size(); ++i)
                CHECK(numbers(found[i]) == numbers(expected[i]));
            }
          }
        }
      }
    }
  }
}

TEST_CASE("padding that holds NaN does not reach MultiheadAttention's result") {
  const nn::MultiheadAttention attention(4, 2, {.batch_first = true});
  const Variable query = randn({1, 2, 4});
  const Variable memory = randn({1, 3, 4});
  const Variable expected = attention(query, memory.slice(1, 0, 2), memory.slice(1, 0, 2));
  memory[{0, 2}] = no_number;
  const nn::AttentionMasks masks{.key_padding_mask = from_values({false, false, true}, {1, 3})};
  CHECK(check_close(attention(query, memory, memory, masks), expected, {.rtol = 0, .atol = 1e-6})
            .passed());
  CHECK(check_close(attention.with_weights(query, memory, memory, masks).output, expected,
                    {.rtol = 0, .atol = 1e-6})
            .passed());
}

TEST_CASE("a tap that is zero in all filters adds exactly nothing") {
  manual_seed(3);
  for (const bool in_one_channel : {false, true}) {
    const Variable weight = randn({8, 8, 3, 3});
    const Slice channels = in_one_channel ? Slice(2, 3) : Slice();
    weight[{Slice(), channels, 2}] = 0;
    const Variable x = randn({4, 8, 16, 16}).requires_grad_();
    const Variable loud = x.detach().clone();
    loud[{Slice(), channels, Slice(9)}] = 1e6;
    const Variable out = conv2d(x, weight, {}, {.padding = 1});
    CHECK(numbers(conv2d(loud, weight, {}, {.padding = 1}).slice(2, 0, 9)) ==
          numbers(out.slice(2, 0, 9)));

    const auto late_rows = [&](V upstream) {
      const Variable slopes = grad(out, {x}, {.grad_outputs = {upstream}, .retain_graph = true})[0];
      return numbers(slopes[{Slice(), channels, Slice(9)}]);
    };
    const Variable upstream = randn({4, 8, 16, 16});
    const Numbers quiet = late_rows(upstream);
    upstream[{Slice(), Slice(), Slice(0, 9)}] = 1e6;
    CHECK(late_rows(upstream) == quiet);
  }
}

}  // namespace
}  // namespace ember::test
