#include <string>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;
using Names = std::vector<std::string>;

namespace {

struct Model : nn::Module {
  nn::EmbeddingBag& words = child("words", nn::EmbeddingBag(3000, 40, {.sparse = true}));
  nn::Sequential& body =
      child("body", nn::Sequential(
                        nn::Linear(40, 300), nn::ReLU(), [](const Variable& x) { return x / 2; },
                        nn::Linear(300, 5, {.bias = false})));
  Variable& gain = parameter("gain", ones({5}));
  Variable& steps = buffer("steps", zeros({}, {.dtype = DType::int64}));

  Variable operator()(const Variable& ids) const { return gain * body(words(ids)); }
};

template <class Named>
Names names_of(const Named& named) {
  Names names;
  for (const auto& entry : named) names.push_back(entry.first);
  return names;
}

}  // namespace

TEST_CASE("a module names its parameters and buffers as PyTorch does") {
  Model model;
  CHECK(names_of(model.named_parameters()) ==
        Names{"gain", "words.weight", "body.0.weight", "body.0.bias", "body.3.weight"});
  CHECK(names_of(model.named_buffers()) == Names{"steps"});
  CHECK(model.state_dict().size() == 6);
  for (const Variable& parameter : model.parameters()) CHECK(parameter.requires_grad());

  model.eval();
  CHECK_FALSE(model.body.is_training());
  model.train();
  CHECK(model.words.is_training());
}

TEST_CASE("a module survives a move, and a tied parameter is listed once") {
  nn::ModuleList<nn::Linear> first;
  first.push_back(nn::Linear(2, 2));
  first.push_back(nn::Linear(2, 2));
  const nn::ModuleList<nn::Linear> layers(std::move(first));
  layers[1].weight = layers[0].weight;
  CHECK(names_of(layers.named_parameters()) == Names{"0.weight", "0.bias", "1.bias"});
  CHECK(layers.state_dict().size() == 4);
  CHECK_REFUSED(layers[2], "index 2 is outside 2 modules");
}

TEST_CASE("layers start as PyTorch's do") {
  const nn::Linear layer(400, 300);
  CHECK(layer.weight.shape() == Shape{300, 400});
  CHECK(amax(abs(layer.weight)).item<float>() <= 0.05F);
  CHECK(amax(abs(layer.weight)).item<float>() > 0.049F);

  const nn::Embedding words(4, 3, {.padding_idx = -1, .sparse = true});
  CHECK(numbers(words.weight[3]) == Numbers{0, 0, 0});
  words(ints({3, 3})).sum().backward();
  CHECK(words.weight.grad().nnz() == 0);
  words(ints({1, 3, 1})).sum().backward();
  CHECK(words.weight.grad().nnz() == 1);
  CHECK(numbers(words.weight.grad()) == Numbers{0, 0, 0, 2, 2, 2, 0, 0, 0, 0, 0, 0});
}

TEST_CASE("load_state_dict copies values, or lists every fault and changes nothing") {
  const Model source;
  Model target;
  const Numbers before = numbers(target.words.weight);
  StateDict faulty = source.state_dict();
  faulty.erase("gain");
  faulty["steps"] = zeros({2});
  faulty["extra"] = zeros({1});
  for (const char* fault :
       {"gain is missing", "steps must be dense with shape []", "extra is unexpected"}) {
    CHECK_REFUSED(target.load_state_dict(faulty), fault);
  }
  CHECK(numbers(target.words.weight) == before);

  target.load_state_dict(source.state_dict());
  CHECK(numbers(target.words.weight) == numbers(source.words.weight));
  target.gain.detach().fill_(3);
  CHECK(source.gain[0].item<float>() == 1);
}

TEST_CASE(
    "training learns, repeats bit for bit on any number of threads, and needs no new memory") {
  const auto train = [](int threads) {
    const RestoreSettings restore;
    set_num_threads(threads);
    manual_seed(3);
    const Model model;
    optim::Adam optimizer(model.parameters(), {.lr = 0.02});
    const Variable ids = randint(0, 3000, {300, 120});
    const Variable labels = randint(0, 5, {300});
    Numbers losses;
    std::int64_t allocations = 0;
    for (int step = 0; step < 30; ++step) {
      if (step == 5) allocations = memory_stats().system_allocations;
      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(ids), labels);
      loss.backward();
      optimizer.step();
      losses.push_back(loss.item<double>());
    }
    if (threads == 1) CHECK(memory_stats().system_allocations == allocations);
    CHECK(losses.back() < losses.front() / 10);
    std::vector<Numbers> weights;
    for (const Variable& parameter : model.parameters()) weights.push_back(numbers(parameter));
    return weights;
  };
  const auto alone = train(1);
  CHECK(train(2) == alone);
  CHECK(train(5) == alone);
}
