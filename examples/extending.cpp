// Extends a model without editing it: an optimizer of your own, forward hooks, and LoRA.

#include <ember.hpp>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "examples/support/command_line.hpp"

using namespace ember;

namespace {

/// Lion moves each weight by the learning rate, in the direction of its smoothed gradient.
class Lion : public optim::CustomOptimizer {
 public:
  explicit Lion(const Groups& groups, const Options& options = {})
      : CustomOptimizer("Lion", groups, options,
                        {{"lr", 1e-4}, {"beta1", 0.9}, {"beta2", 0.99}, {"weight_decay", 0}}) {}

 private:
  void update(const Variable& p, const Variable& g, Step& step) const override {
    const Variable momentum = step.state("exp_avg");
    p *= 1 - step["lr"] * step["weight_decay"];
    p -= step["lr"] * sign(lerp(g, momentum, step["beta1"]));
    momentum.copy_(lerp(g, momentum, step["beta2"]));
  }
};

/// Someone else's model, which knows nothing of what follows.
struct Regressor : nn::Module {
  nn::Sequential& body =
      child("body", nn::Sequential(nn::Linear(8, 64), nn::GELU(), nn::Linear(64, 64), nn::GELU()));
  nn::Linear& head = child("head", nn::Linear(64, 1));

  Variable operator()(const Variable& x) const { return head(body(x)).squeeze(-1); }
};

void expect(bool holds, const std::string& what) {
  if (!holds) throw Error("expected " + what);
}

/// Trains the parameters in a compiled step, under a schedule, and returns the loss after it.
double fit(const Regressor& model, const Variables& parameters, const Variable& x,
           const Variable& y) {
  constexpr int steps = 400;
  Lion optimizer(parameters, {{"lr", 3e-3}});
  optim::CosineAnnealingLR schedule(optimizer, steps);
  auto step = compile([&](const Variables& batch) {
    optimizer.zero_grad();
    mse_loss(model(batch[0]), batch[1]).backward();
    optimizer.step();
    schedule.step();
  });
  for (int i = 0; i < steps; ++i) step({x, y});
  expect(step.stats().replays > steps * 9 / 10, "the step to replay");
  return mse_loss(model(x), y).item();
}

/// Prints how large each layer's output is.
void show_activations(Regressor& model, const Variable& x) {
  std::map<std::string, double> sizes;
  std::vector<nn::ForwardHookHandle> handles;
  for (const auto& [name, module] : model.named_modules()) {
    if (!module.accepts_hooks()) continue;
    handles.push_back(module.register_forward_hook(
        [&sizes, path = name](const nn::Module&, const Variables&, const Variable& output) {
          sizes[path] = output.square().mean().sqrt().item();
        }));
  }
  (void)model(x);
  for (nn::ForwardHookHandle& handle : handles) handle.remove();
  for (const auto& [name, size] : sizes) std::cout << "  " << name << ": RMS " << size << '\n';
  expect(sizes.size() == 6, "a hook to run on the body, its four layers and the head");
}

void run(Device device) {
  Regressor model;
  model.to(device);
  const Variable x = randn({256, 8}, {.device = device});
  const Variable first_task = sin(x.select(1, 0)) + x.select(1, 1) * x.select(1, 2) / 2;
  const double trained = fit(model, model.parameters(), x, first_task);
  std::cout << "Lion trains " << model.num_parameters() << " weights to a loss of " << trained
            << '\n';
  expect(trained < 0.02, "Lion to fit the first task");
  show_activations(model, x);

  const Variable second_task = first_task + x.select(1, 3);
  const Variable base = model.head.weight.detach().clone();
  const double before = mse_loss(model(x), second_task).item();
  nn::LoRA lora(model, {"body.0", "body.2", "head"}, {.r = 2, .alpha = 4});
  const double after = fit(model, lora.parameters(), x, second_task);
  std::cout << "LoRA trains " << lora.num_parameters() << ", and takes the loss on a new task from "
            << before << " to " << after << '\n';
  expect(after < before / 10, "LoRA to fit the second task");
  assert_close(model.head.weight, base, {.rtol = 0, .atol = 0});

  const Variable adapted = model(x);
  lora.merge();
  assert_close(model(x), adapted, {.rtol = 1e-4, .atol = 1e-4});
  std::cout << "Merged, the model gives the same results without its adapters\n";
}

}  // namespace

int main(int argc, char** argv) {
  example::CommandLine cli("Trains with an optimizer of its own, hooks layers, and adds LoRA.");
  Device device;
  cli.device(device);
  cli.parse(argc, argv);
  return example::run([&] { run(device); });
}
