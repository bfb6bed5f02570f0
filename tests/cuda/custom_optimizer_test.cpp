#include "tests/compile/twins.hpp"
#include "tests/optim/custom_optimizers.hpp"
#include "tests/optim/rosenbrock.hpp"

namespace ember::test {
namespace {

TEST_CASE("a graph gives a custom optimizer each step's rate, momentum and count") {
  Twin::check([](Twin& twin) {
    const Device gpu = Device::cuda();
    Classifier model;
    model.to(gpu);
    HandmadeAdam optimizer(model.parameters(), {{"weight_decay", 0.1}});
    optim::OneCycleLR schedule(optimizer, 0.1, 12);
    const auto step = twin.step([&](const Variables& in) {
      Variable loss = model.step_with(optimizer)(in);
      schedule.step();
      return loss;
    });
    for (int call = 0; call < 12; ++call) {
      const Variables batch = Classifier::batch();
      step({batch[0].to(gpu), batch[1].to(gpu)});
    }
    twin.note(model);
    const std::string listing = twin.listing();
    if (!listing.empty())
      CHECK_MESSAGE(listing.find(" 8 calls ran ") != std::string::npos, listing);
  });
}

TEST_CASE("a custom optimizer's state follows its parameters to a GPU") {
  const auto trained = [](Device later) {
    manual_seed(0);
    nn::Embedding table(6, 3, {.sparse = true});
    HandmadeAdam optimizer(table.parameters(), {{"lr", 0.1}, {"lazy", true}});
    for (int i = 0; i < 4; ++i) {
      optimizer.zero_grad();
      if (i == 2) table.to(later);
      sin(table(ints({i, 5, 5}).to(table.weight.device()))).sum().backward();
      optimizer.step();
    }
    return table.weight.detach().to(Device::cpu());
  };
  CHECK(check_close(trained(Device::cuda()), trained(Device::cpu())));
}

TEST_CASE("LBFGS has PyTorch's iterates on a GPU") { check_lbfgs_iterates(Device::cuda()); }

}  // namespace
}  // namespace ember::test
