// Sizes and options of normalisation and attention that the conformance cases do not reach.

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr CloseOptions nearly{.rtol = 1e-10, .atol = 1e-10};

Variable drawn(const Shape& shape) { return randn(shape, {.dtype = DType::float64}); }

}  // namespace

TEST_CASE("normalisation of sets that take several warps, or several parts") {
  for (const Shape& shape : {Shape{3, 4, 700}, Shape{70, 6}, Shape{3, 1100}}) {
    INFO(shape);
    const Variables inputs{drawn(shape) + 100, drawn({shape[1]}), drawn({shape[1]})};
    check_against_cpu(
        [](const Variables& in) { return Variables{group_norm(in[0], 2, {in[1], in[2]})}; }, inputs,
        nearly);
    check_against_cpu(
        [](const Variables& in) {
          return Variables{batch_norm(in[0], {}, {}, {in[1], in[2], true})};
        },
        inputs, {.rtol = 1e-8, .atol = 1e-8});
    check_against_cpu(
        [](const Variables& in) { return Variables{rms_norm(in[0], in[0].size(-1))}; }, inputs,
        nearly);
  }
}

TEST_CASE("attention over several bands, with an offset, dropout and a learned mask") {
  const auto attend = [](const Variables& in) {
    Generator generator(4);
    const auto heads = [&](std::size_t i) { return in[i].transpose(1, 2); };
    return Variables{scaled_dot_product_attention(heads(0), heads(1), heads(2),
                                                  {.attn_mask = in[3],
                                                   .dropout_p = 0.25,
                                                   .is_causal = true,
                                                   .causal_offset = 3,
                                                   .generator = &generator})};
  };
  check_against_cpu(
      attend,
      {drawn({2, 131, 2, 3}), drawn({2, 141, 2, 3}), drawn({1, 141, 2, 2}), drawn({131, 141})},
      nearly);
}

TEST_CASE("a model and its optimizer go on training after a move to the GPU") {
  const auto train = [](Device device) {
    manual_seed(2);
    nn::Sequential model(nn::Linear(3, 4), nn::LayerNorm(4), nn::Linear(4, 3, {.bias = false}));
    model.to(DType::float64);
    optim::Adam optimizer(model.parameters());
    const Variable x = drawn({5, 3});
    for (const Device place : {Device::cpu(), device, device, Device::cpu()}) {
      model.to(place);
      optimizer.zero_grad();
      mse_loss(model(x.to(place)), x.to(place)).backward();
      optimizer.step();
    }
    return model.parameters();
  };
  check_all_close(train(Device::cuda()), train(Device::cpu()), nearly);
}

TEST_CASE("a class without weight adds nothing to a loss, even at -inf") {
  const Variable logits = from_values<double>({-INFINITY, 0, 1, -INFINITY, 2, 0}, {2, 3});
  const auto losses = [](const Variables& x) {
    const Variable weight = from_values({0.0, 1.0, 2.0}).to(x[0].device());
    return Variables{cross_entropy(x[0], x[1], {.weight = weight, .label_smoothing = 0.1}) +
                     cross_entropy(x[0], weight.expand({2, 3}))};
  };
  check_against_cpu(losses, {logits, ints({0, 1})}, {.rtol = 1e-12, .atol = 1e-12});
}
