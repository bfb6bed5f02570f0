#include "tests/compile/twins.hpp"
#include "tests/optim/custom_optimizers.hpp"

namespace ember::test {
namespace {

enum class Scheduling : std::uint8_t { outside, before_step, after_step };

template <class Custom>
void check_replays_under_schedule(Scheduling place) {
  const CompileStats stats = Twin::check([&](Twin& twin) {
    const Classifier model;
    Custom optimizer({{model.hidden.parameters()}, {model.head.parameters(), {{"beta2", 0.5}}}},
                     {{"weight_decay", 0.1}});
    optimizer.add_param_group(model.norm.parameters());
    optim::OneCycleLR schedule(optimizer, {0.1, 0.2, 0.3}, 20);
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      Variable loss = cross_entropy(model(in[0]), in[1]);
      loss.backward();
      optim::clip_grad_norm(model.parameters(), 0.1);
      if (place == Scheduling::before_step) schedule.step();
      optimizer.step();
      if (place == Scheduling::after_step) schedule.step();
      return loss;
    });
    for (int i = 0; i < 20; ++i) {
      step(Classifier::batch());
      if (place == Scheduling::outside) schedule.step();
    }
    twin.note(model);
    for (const auto& [key, value] : optimizer.state_dict()) twin.note(value);
  });
  CHECK(stats.replays == 15);
}

TEST_CASE("a custom optimizer replays with each step's rate, momentum and count") {
  for (const Scheduling place :
       {Scheduling::outside, Scheduling::before_step, Scheduling::after_step}) {
    check_replays_under_schedule<Lion>(place);
    check_replays_under_schedule<HandmadeAdam>(place);
  }
}

TEST_CASE("a custom optimizer's replay follows its constants and a loaded state") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Classifier model;
    HandmadeAdam optimizer(model.parameters(), {{"lr", 0.01}});
    const auto step = twin.step(model.step_with(optimizer));
    for (int i = 1; i <= 21; ++i) {
      step(Classifier::batch());
      twin.note(model);
      if (i == 7) optimizer.set_options({{"weight_decay", 0.5}});
      if (i == 14) optimizer.load_state_dict(HandmadeAdam(model.parameters()).state_dict());
    }
  });
  CHECK(stats.replays >= 10);
}

TEST_CASE("a custom optimizer replays on a table whose ids vary, and a bad id counts no step") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const nn::Embedding table(20, 4, {.sparse = true});
    HandmadeAdam optimizer(table.parameters(), {{"lr", 0.1}});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable loss = sin(table(in[0])).sum();
      loss.backward();
      optimizer.step();
      return loss;
    });
    for (int i = 0; i < 7; ++i) {
      if (i == 4) CHECK_REFUSED(step({randint(20, 30, {12})}), "embedding");
      step({randint(0, 20, {12})});
    }
    twin.note(table.weight);
  });
  CHECK(stats.replays == 3);
}

TEST_CASE("the closure of LBFGS replays") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable x = randn({5}, {.dtype = DType::float64}).requires_grad_();
    optim::LBFGS optimizer({x}, {.line_search_fn = optim::LineSearch::strong_wolfe});
    const auto closure = twin.step([&](const Variables& /*in*/) {
      optimizer.zero_grad();
      const Variable loss = square(square(x - 3)).sum();
      loss.backward();
      return loss;
    });
    optimizer.step([&] { return closure({})[0]; });
    twin.note(x);
  });
  CHECK(stats.replays >= 10);
}

}  // namespace
}  // namespace ember::test
