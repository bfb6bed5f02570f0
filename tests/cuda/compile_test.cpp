#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

TEST_CASE("a compiled step on a GPU has the bits of an eager one, through a bad label too") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Device gpu = Device::cuda();
    Classifier model;
    nn::EmbeddingBag table(20, 6, {.max_norm = 2.0, .sparse = true});
    model.to(gpu);
    table.to(gpu);
    Variables parameters = model.parameters();
    parameters.push_back(table.weight);
    optim::Adam optimizer(parameters);
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(table(in[0].to(gpu))), in[1].to(gpu));
      loss.backward();
      optim::clip_grad_norm(parameters, 0.1);
      optimizer.step();
      return loss.to(Device::cpu());
    });
    for (int i = 0; i < 7; ++i) {
      const Variable ids = randint(0, 20, {8, 3});
      if (i == 4) CHECK_REFUSED(step({ids, randint(3, 5, {8})}), "cross_entropy");
      step({ids, randint(0, 3, {8})});
    }
    twin.note(model);
    twin.note(table.weight);
  });
  CHECK(stats.replays == 3);  // calls 4, 6 and 7: the fifth throws, and the eighth is a check
}

}  // namespace
}  // namespace ember::test
