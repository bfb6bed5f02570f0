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

TEST_CASE("to converts in place, under ties, hooks and optimizers of any age") {
  const auto build = [] {
    manual_seed(1);
    nn::Sequential model(nn::Linear(3, 3), nn::BatchNorm1d(3), nn::Linear(3, 3));
    model.at<nn::Linear>(-1).weight = model.at<nn::Linear>(0).weight;
    return model;
  };
  const auto step = [](const nn::Sequential& model, optim::Optimizer& optimizer) {
    const Variable x = arange(12).reshape({4, 3}).to(model.parameters()[0].dtype());
    optimizer.zero_grad();
    (model(sin(x)) * cos(x)).sum().backward();
    optimizer.step();
  };
  nn::Sequential model = build();
  const nn::Sequential unconverted = build();
  optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
  optim::SGD reference(unconverted.parameters(), {.lr = 0.01, .momentum = 0.9});
  const Variable weight = model.at<nn::Linear>(0).weight;
  int calls = 0;
  weight.register_hook([&](const Variable& /*g*/) { ++calls; });
  step(model, optimizer);
  const Variable earlier = weight.sum();

  model.to(Device::cpu(), DType::float64);
  CHECK(weight.dtype() == DType::float64);
  CHECK(weight.grad().dtype() == DType::float64);
  CHECK(weight.is_same(model.at<nn::Linear>(2).weight));
  CHECK(model.at<nn::BatchNorm1d>(1).running_var.dtype() == DType::float64);
  CHECK(model.at<nn::BatchNorm1d>(1).num_batches_tracked.dtype() == DType::int64);
  CHECK_REFUSED(earlier.backward(), "has since become float64");
  CHECK_REFUSED(model.to(DType::int32), "expected a float dtype");

  step(model, optimizer);
  for (int i = 0; i < 2; ++i) step(unconverted, reference);
  CHECK(calls == 2);
  assert_close(weight.detach().to(DType::float32), unconverted.parameters()[0].detach());
}

TEST_CASE("a frozen module stays as it is, and passes gradients on") {
  nn::Sequential model(nn::Linear(2, 2), nn::Sequential(nn::Tanh(), nn::Linear(2, 1)));
  optim::AdamW optimizer(model.parameters());
  const auto moved = [&] {
    const Numbers first = numbers(model.parameters().front());
    const Numbers last = numbers(model.parameters().back());
    optimizer.zero_grad();
    model(ones({1, 2})).sum().backward();
    optimizer.step();
    return std::pair(first != numbers(model.parameters().front()),
                     last != numbers(model.parameters().back()));
  };
  model.get_submodule("1.1").requires_grad_(false);
  CHECK(moved() == std::pair(true, false));
  model.requires_grad_();
  CHECK(moved() == std::pair(true, true));
  CHECK_REFUSED(model.get_submodule("1.2"), "there is no module \"1.2\"");
  CHECK_REFUSED(model.at<nn::Linear>(1), "has another type");
}

TEST_CASE("a buffer that is not persistent is converted but not saved") {
  struct Masked : nn::Module {
    Variable& mask = buffer("mask", ones({2}), {.persistent = false});
  } model;
  model.to(DType::bfloat16);
  CHECK(model.buffers().at(0).dtype() == DType::bfloat16);
  CHECK(model.state_dict().empty());
}

TEST_CASE("the summary lists the modules and counts their parameters") {
  nn::Sequential model(nn::Embedding(1000, 4), nn::Conv2d(1, 2, 3), nn::AvgPool2d(2));
  model.push_back("head", nn::Linear(4, 1000)).weight = model.at<nn::Embedding>(0).weight;
  model.at<nn::Conv2d>(1).requires_grad_(false);
  CHECK(model.num_parameters() == 5020);
  CHECK(to_string(model) ==
        "Sequential      5,020\n"
        "  0: Embedding  4,000  weight [1000, 4]\n"
        "  1: Conv2d        20  weight [2, 1, 3, 3] frozen, bias [2] frozen\n"
        "  2: AvgPool2d\n"
        "  head: Linear  5,000  weight [1000, 4] tied to 0.weight, bias [1000]\n"
        "5,020 parameters, of which 5,000 are trainable");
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
