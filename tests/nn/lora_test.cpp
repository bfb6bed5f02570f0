#include <memory>
#include <utility>

#include "tests/compile/twins.hpp"

using namespace ember;
using namespace ember::test;

namespace {

nn::TransformerEncoder small_encoder() {
  return {{8, 2, {.dim_feedforward = 6, .dropout = 0, .dtype = DType::float64}}, 2};
}

void randomise(const nn::Module& module) {
  for (const Variable& parameter : module.parameters()) nn::init::normal_(parameter, 0, 0.3);
}

/// It reads the weight of one layer, and never calls it.
struct WeightReader : nn::Module {
  nn::Linear& called = child("called", nn::Linear(3, 3));
  nn::Linear& read = child("read", nn::Linear(3, 3));
  Variable operator()(const Variable& x) const { return linear(called(x), read.weight); }
};

}  // namespace

TEST_CASE("LoRA adds a scaled product of its own parameters while it lives") {
  nn::Sequential model(nn::Linear(4, 3));
  const Variable x = randn({5, 4});
  const Variable plain = model(x);
  {
    const nn::LoRA lora(model, {"0"}, {.r = 2, .alpha = 6});
    CHECK(numbers(model(x)) == numbers(plain));
    randomise(lora);
    const StateDict state = lora.state_dict();
    const Variable product = matmul(state.at("0.lora_B.weight"), state.at("0.lora_A.weight"));
    CHECK(check_close(model(x), plain + 3 * linear(x, product)));
    model(x).sum().backward();
    for (const Variable& parameter : lora.parameters()) CHECK(parameter.grad().defined());
    for (const Variable& parameter : model.parameters()) CHECK_FALSE(parameter.grad().defined());
    CHECK(model.state_dict().size() == 2);
  }
  CHECK(numbers(model(x)) == numbers(plain));
}

TEST_CASE("LoRA finds layers by the ends of their names, loads, and merges") {
  nn::TransformerEncoder model = small_encoder();
  nn::TransformerEncoder twin = small_encoder();
  twin.load_state_dict(model.state_dict());
  const Variable x = randn({3, 2, 8}, {.dtype = DType::float64});
  const Variable plain = model(x);

  nn::LoRA lora(model, {"out_proj", "1.linear2"});
  CHECK(lora.state_dict().size() == 6);
  CHECK(lora.state_dict().contains("layers.0.self_attn.out_proj.lora_A.weight"));
  randomise(lora);
  const Variable adapted = model(x);
  CHECK_FALSE(check_close(adapted, plain));

  nn::LoRA first(twin, {"out_proj", "1.linear2"});
  nn::LoRA moved = std::move(first);
  moved.load_state_dict(lora.state_dict());
  CHECK(numbers(twin(x)) == numbers(adapted));

  lora.merge();
  CHECK(check_close(model(x), adapted));
  CHECK_REFUSED(lora.merge(), "merged already");
}

TEST_CASE("LoRA refuses what it cannot adapt or merge, and changes nothing") {
  nn::TransformerEncoder model = small_encoder();
  CHECK_REFUSED(nn::LoRA(model, {"linear1", "proj"}), "ends in \"proj\"");
  CHECK_REFUSED(nn::LoRA(model, {"self_attn"}), "is a MultiheadAttention");
  CHECK_REFUSED(nn::LoRA(model, {}), "no targets");
  CHECK_REFUSED(nn::LoRA(model, {"linear1"}, {.r = 0}), "r must be");
  CHECK(model.layers[0].linear1.weight.requires_grad());

  nn::Sequential tied(nn::Linear(3, 3), nn::Linear(3, 3), nn::Linear(3, 3));
  tied.at<nn::Linear>(2).weight = tied.at<nn::Linear>(1).weight;
  nn::LoRA lora(tied, {"0", "2"});
  randomise(lora);
  const Numbers before = numbers(tied.at<nn::Linear>(1).weight);
  const Variable adapted = tied(ones({3}));
  lora.merge();
  CHECK(numbers(tied.at<nn::Linear>(1).weight) == before);
  CHECK(check_close(tied(ones({3})), adapted));

  auto quantized = std::make_unique<nn::Sequential>(nn::QuantizedLinear(16, 2));
  nn::LoRA on_codes(*quantized, {"0"});
  randomise(on_codes);
  CHECK((*quantized)(ones({1, 16})).abs().sum().item() > 0);
  CHECK_REFUSED(on_codes.merge(), "is quantized");
  quantized.reset();
  CHECK_REFUSED(on_codes.merge(), "model is destroyed");
}

TEST_CASE("LoRA warns of a layer whose weight is read without a call") {
  const Warnings warnings;
  WeightReader model;
  const nn::LoRA lora(model, {"called", "read"});
  optim::SGD optimizer(lora.parameters(), {.lr = 0.1});
  model(ones({3})).sum().backward();
  optimizer.step();
  CHECK(warnings.count() == 0);
  (void)model(ones({3}));
  CHECK(warnings.only("\"read\" has not been called"));
}

TEST_CASE("LoRA on a 16-bit model trains in float32") {
  nn::Sequential model(nn::Linear(4, 3, {.dtype = DType::bfloat16}));
  const nn::LoRA lora(model, {"0"});
  CHECK(lora.parameters()[0].dtype() == DType::float32);
  CHECK(model(ones({2, 4}, {.dtype = DType::bfloat16})).dtype() == DType::bfloat16);
}

TEST_CASE("training with LoRA replays, and a compiled model notices it come and merge") {
  const CompileStats training = Twin::check([](Twin& twin) {
    Classifier model;
    const nn::LoRA lora(model, {"hidden", "head"}, {.r = 2, .dropout = 0.25});
    optim::AdamW optimizer(lora.parameters(), {.lr = 0.01});
    const auto step = twin.step(model.step_with(optimizer));
    for (int i = 0; i < 20; ++i) step(Classifier::batch());
    twin.note(lora);
    twin.note(model);
  });
  CHECK(training.replays >= 12);

  const CompileStats serving = Twin::check([](Twin& twin) {
    nn::Sequential model(nn::Linear(6, 3));
    const NoGrad no_grad;
    const auto step = twin.step([&](const Variables& in) { return model(in[0]); });
    const auto serve = [&] {
      for (int i = 0; i < 7; ++i) step({randn({4, 6})});
    };
    serve();
    nn::LoRA lora(model, {"0"}, {.freeze = false});
    randomise(lora);
    serve();
    lora.merge();
    serve();
  });
  CHECK(serving.replays >= 10);
}
