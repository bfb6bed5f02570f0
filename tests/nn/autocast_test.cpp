// Which dtype operations and layers give under Autocast. The table of operations checks the values.

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using V = const Variable&;

namespace {

constexpr DType bfloat16 = DType::bfloat16;
constexpr DType float32 = DType::float32;
constexpr CloseOptions exactly{.rtol = 0, .atol = 0};

void check_dtypes(DType expected, const Variables& results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    INFO("result ", i);
    CHECK(results[i].dtype() == expected);
  }
}

double relative_error(V actual, V expected) {
  return (vector_norm(actual.to(expected.dtype()) - expected) / vector_norm(expected)).item();
}

}  // namespace

TEST_CASE("under Autocast, products, convolutions and attention give bfloat16") {
  const Variable w = randn({4, 4});
  const Autocast mixed;
  for (const DType dtype : {float32, bfloat16, DType::float16}) {
    const Variable x = randn({4, 4}).to(dtype);
    check_dtypes(bfloat16,
                 {matmul(x, w), matmul(w, x[0]), linear(x, w, w[0]), matmul(to_sparse(w, 2), x),
                  linear(to_sparse(x, 2), w, w[0]), conv1d(x, w.unsqueeze(2), w[0]),
                  conv_transpose2d(x.unsqueeze(2), w.view({4, 4, 1, 1}), w[0]),
                  scaled_dot_product_attention(x, w, w)});
  }
  CHECK(matmul(ints({1, 2}), ints({3, 4})).dtype() == DType::int64);
  CHECK_REFUSED(matmul(w, w.to(DType::float64)), "one dtype");
}

TEST_CASE("under Autocast, losses and reductions give float32") {
  const Variable x = rand({4, 4}).to(bfloat16);
  const Variable labels = ints({0, 1, 2, 3});
  const Variable stored = to_sparse(x, 1);
  const Autocast mixed;
  check_dtypes(float32,
               {cross_entropy(x, labels), cross_entropy(x, labels, {.reduction = Reduction::none}),
                cross_entropy(x, x), nll_loss(x, labels), mse_loss(x, x), l1_loss(x, x),
                huber_loss(x, x), smooth_l1_loss(x, x), kl_div(x, x), binary_cross_entropy(x, x),
                binary_cross_entropy_with_logits(x, x), log_softmax(x, 1)});
  check_dtypes(float32, {sum(x), x.mean(1), prod(x), logsumexp(x, 0), var(x), stddev(x),
                         vector_norm(x), cumsum(x, 0), cosine_similarity(x, x), sum(stored),
                         sum(stored, 1), mean(stored), vector_norm(stored, 1)});
  check_dtypes(bfloat16, {sum(x, {.dtype = bfloat16}), mean(x, {.dtype = bfloat16}),
                          logsumexp(x, {.dtype = bfloat16}), cumsum(x, 0, {.dtype = bfloat16}),
                          sum(stored, {.dtype = bfloat16}), mean(stored, {.dtype = bfloat16})});

  // None of them passes through bfloat16, which has no 1001.
  const Variable many = ones({1001}, {.dtype = bfloat16});
  CHECK(sum(many).item() == 1001);
  CHECK(cumsum(many, 0)[-1].item() == 1001);
  CHECK(l1_loss(many, many * 2, {.reduction = Reduction::sum}).item() == 1001);
  CHECK(check_close(cross_entropy(x, labels), cross_entropy(x.to(float32), labels)));
}

TEST_CASE("under Autocast, other operations keep their dtype, and mixed ones promote") {
  const Variable wide = randn({4, 4});
  const Variable x = wide.to(bfloat16);
  const Variable ids = ints({3, 2, 1, 0});
  const Autocast mixed;
  check_dtypes(bfloat16, {relu(x), x * 2, softmax(x, 1), amax(x), max_pool1d(x, 2),
                          nn::LayerNorm(4)(x), nn::RMSNorm(4)(x), nn::BatchNorm1d(4)(x),
                          nn::GroupNorm(2, 4)(x), x.clone() += wide});
  check_dtypes(float32, {relu(wide), nn::LayerNorm(4)(wide), x + wide, wide.clone() += x,
                         cat({x, wide}), stack({wide, x}), where(x > 0, x, wide),
                         index_add(wide, 0, ids, x), scatter(x, 0, ids.unsqueeze(0), wide),
                         scatter_add(wide, 0, ids.unsqueeze(0), x), embedding(ids, wide)});
  CHECK_REFUSED(index_add(wide.to(DType::float64), 0, ids, x), "must be float64");
}

TEST_CASE("under Autocast, a product with out runs as it was written") {
  const Variable x = randn({4, 4});
  const Variable dense = matmul(x, x);
  const Variable stored = linear(to_sparse(x, 2), x, x[0]);
  const Variable out = empty({4, 4});
  const Autocast mixed;
  CHECK(check_close(matmul(x, x, {.out = out}), dense, exactly));
  CHECK(check_close(linear(to_sparse(x, 2), x, x[0], {.out = out}), stored, exactly));
  CHECK_REFUSED(linear(x.to(bfloat16), x, {}, {.out = out}), "one dtype");
}

TEST_CASE("under Autocast, an attention mask keeps its precision") {
  // In bfloat16 these two are equal.
  const Variable mask = from_values({1000.0F, 1001.0F});
  const Variable zero = zeros({2, 1});
  const Variable value = from_values({0.0F, 1.0F}, {2, 1});
  const Autocast mixed;
  CHECK(check_close(scaled_dot_product_attention(zero, zero, value, {.attn_mask = mask}),
                    sigmoid(ones({2, 1})).to(bfloat16)));
}

TEST_CASE("under Autocast, attention layers take masks and extra keys") {
  manual_seed(0);
  nn::MultiheadAttention attention(16, 2, {.add_bias_kv = true, .add_zero_attn = true});
  const Variable query = randn({5, 3, 16});
  const Variable memory = randn({5, 3, 16});
  const nn::AttentionMasks masks{
      .key_padding_mask = rand({3, 5}) < 0.3, .attn_mask = randn({5, 5}), .is_causal = true};
  const auto [output, weights] = attention.with_weights(query, memory, memory, masks);
  const Autocast mixed;
  for (V input : {query, query.to(bfloat16)}) {
    const auto found = attention.with_weights(input, memory, memory, masks);
    const Variable fused = attention(input, memory, memory, masks);
    check_dtypes(bfloat16, {found.output, fused});
    CHECK(relative_error(fused, output) < 0.01);
    CHECK(relative_error(found.output, output) < 0.01);
    CHECK(relative_error(found.weights, weights) < 0.01);
  }
}

TEST_CASE("under Autocast, recurrent layers give bfloat16 and take either dtype back") {
  manual_seed(0);
  const nn::LSTM lstm(8, 16, {.num_layers = 2, .bidirectional = true, .proj_size = 8});
  const nn::GRU gru(8, 16, {.num_layers = 2});
  const Variable x = randn({20, 3, 8});
  const auto twice = [&](V input) {
    const auto first = lstm(input, {.lengths = ints({20, 4, 9})});
    const auto second = lstm(x, {.h_0 = first.h_n, .c_0 = first.c_n.to(float32)});
    const auto last = gru(x, {.h_0 = gru(input).h_n});
    return Variables{first.output, second.h_n, second.c_n, last.output, last.h_n};
  };
  const Variables expected = twice(x);
  const Autocast mixed;
  for (V input : {x, x.to(bfloat16)}) {
    const Variables results = twice(input);
    check_dtypes(bfloat16, results);
    for (std::size_t i = 0; i < results.size(); ++i)
      CHECK(relative_error(results[i], expected[i]) < 0.01);
  }
}

TEST_CASE("under Autocast, an LSTM's cell adds up in float32") {
  const nn::LSTM lstm(1, 1);
  for (V parameter : lstm.parameters()) nn::init::zeros_(parameter);
  nn::init::constant_(lstm.all_weights()[0].bias_ih, 30);  // each step adds 1
  const Autocast mixed;
  CHECK(lstm(zeros({400, 1})).c_n.item() == 400);  // bfloat16 would stop at 256
}

TEST_CASE("under Autocast, parameters and their state stay float32, and sparse gradients sparse") {
  const nn::EmbeddingBag bags(100, 4, {.mode = BagMode::sum, .sparse = true});
  const nn::Linear head(4, 3);
  optim::Adam optimizer({bags.weight, head.weight, head.bias});
  const Autocast mixed;
  const Variable scales = head(randn({2, 4}));
  const Variable ids = ints({1, 5, 5, 7, 1, 9}).view({2, 3});
  cross_entropy(head(bags(ids, {}, scales)), ints({0, 2})).backward();
  optimizer.step();
  CHECK(bags.weight.grad().nnz() == 4);
  check_dtypes(float32, {bags.weight, bags.weight.grad(), head.weight, head.weight.grad()});
  for (const auto& [name, state] : optimizer.state_dict()) CHECK(state.dtype() != bfloat16);
}
