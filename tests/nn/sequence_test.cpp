// What the conformance cases leave out of the recurrent and attention modules.

#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a recurrent layer ignores what its padding holds") {
  const nn::LSTM lstm(2, 3, {.num_layers = 2, .bidirectional = true});
  const Variable x = randn({4, 3, 2});
  x.select(1, 0).slice(0, 2) = NAN;
  x.select(1, 2) = NAN;
  const auto [output, h_n, c_n] = lstm(x, {.lengths = ints({2, 4, 0})});
  const nn::LSTM::Result alone = lstm(x.select(1, 0).slice(0, 0, 2));
  assert_close(output.select(1, 0), cat({alone.output, zeros({2, 6})}));
  assert_close(c_n.select(1, 0), alone.c_n);
  assert_close(h_n.select(1, 2), zeros({4, 3}));
  (output.sum() + h_n.sum()).backward();
  for (const Variable& weight : lstm.parameters()) CHECK(all(isfinite(weight.grad())).item<bool>());
}

TEST_CASE("recurrent and transformer layers have second derivatives") {
  const nn::GRU gru(2, 4, {.dtype = DType::float64});
  const nn::TransformerEncoderLayer layer(
      4, 2, {.dim_feedforward = 3, .dropout = 0, .dtype = DType::float64});
  const auto model = [&](const Variables& in) {
    return layer(gru(in[0]).output, {.is_causal = true});
  };
  CHECK(gradgradcheck(model, {randn({3, 2, 2}, {.dtype = DType::float64, .requires_grad = true})}));
}

TEST_CASE("dropout inside a module acts only in training") {
  const Variable x = randn({5, 2, 4});
  const auto check = [](nn::Module& module, const auto& call) {
    CHECK(numbers(call()) != numbers(call()));
    module.eval();
    CHECK(numbers(call()) == numbers(call()));
  };
  nn::GRU gru(4, 4, {.num_layers = 2, .dropout = 0.5});
  check(gru, [&] { return gru(x).output; });
  nn::MultiheadAttention attention(4, 2, {.dropout = 0.5});
  check(attention, [&] { return attention(x, x, x); });
  nn::TransformerDecoderLayer layer(4, 2, {.dim_feedforward = 8});
  check(layer, [&] { return layer(x, x); });
}

TEST_CASE("recurrent and attention layers start as PyTorch's do") {
  manual_seed(0);
  const auto reach = [](const Variable& x) { return amax(abs(x)).item<double>(); };
  for (const Variable& weight : nn::LSTM(30, 100).parameters())
    CHECK(std::abs(reach(weight) - 0.099) <= 0.0011);
  const nn::MultiheadAttention attention(150, 2);
  CHECK(std::abs(reach(attention.in_proj_weight) - 0.099) <= 0.0011);
  CHECK(reach(attention.in_proj_bias) + reach(attention.out_proj.bias) == 0);
}

TEST_CASE("what recurrent and attention layers refuse") {
  const nn::GRU gru(2, 3);
  const Variable x = ones({4, 1, 2});
  CHECK_REFUSED(gru(ones({4, 1, 3})), "GRU: expected an input [steps, batch, 2]");
  CHECK_REFUSED(gru(ones({0, 1, 2})), "at least one step");
  CHECK_REFUSED(gru(x, {.h_0 = ones({1, 3})}), "h_0 must be float32 [1, 1, 3]");
  CHECK_REFUSED(gru(x, {.lengths = ints({5})}), "a length of 5 is outside the input's 4 steps");
  CHECK_REFUSED(gru(x, {.lengths = ones({1})}), "lengths must hold 1 integers");
  CHECK_REFUSED(nn::GRU(2, 3, {.proj_size = 1}), "only an LSTM");
  CHECK_REFUSED(nn::LSTM(2, 0), "must be positive");

  CHECK_REFUSED(nn::MultiheadAttention(5, 2), "cannot be divided among 2 heads");
  const nn::MultiheadAttention attention(2, 1);
  CHECK_REFUSED(attention(x, x, ones({3, 1, 2})), "as many values as keys");
  CHECK_REFUSED(attention(x, x, x, {.key_padding_mask = ones({4, 1})}), "of shape [1, 4]");
  CHECK_REFUSED(attention(x, x, x, {.attn_mask = ones({4})}), "[4, 4] or [1, 4, 4]");
}
