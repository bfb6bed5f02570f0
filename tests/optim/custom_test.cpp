#include <cmath>

#include "tests/data/files.hpp"
#include "tests/optim/custom_optimizers.hpp"
#include "tests/support/warnings.hpp"

namespace ember::test {
namespace {

using CustomStep = optim::CustomOptimizer::Step;
constexpr CloseOptions to_rounding{.rtol = 1e-11, .atol = 1e-12};

Variable weights_of(const Shape& shape, DType dtype = DType::float64) {
  return cos(arange(shape.numel(), {DType::float64})).reshape(shape).to(dtype).requires_grad_();
}

void step_on_cosines(optim::Optimizer& optimizer, const Variables& parameters) {
  optimizer.zero_grad();
  for (const Variable& p : parameters) cos(3 * p).sum().backward();
  optimizer.step();
}

TEST_CASE("a custom optimizer warns of a state that a loaded one lacked") {
  const Variables parameters{weights_of({3})};
  HandmadeAdam first(parameters);
  step_on_cosines(first, parameters);
  StateDict state = first.state_dict();
  REQUIRE(state.erase("state.0.exp_avg_sq") == 1);
  HandmadeAdam second(parameters);
  second.load_state_dict(state);
  const Warnings warnings;
  step_on_cosines(second, parameters);
  CHECK(warnings.only("\"exp_avg_sq\" starts from zeros"));
}

TEST_CASE("Lion steps by the sign of its interpolated momentum") {
  const Variable p = from_values<double>({1, 2, 4}).requires_grad_();
  Lion lion({p}, {{"lr", 0.25}, {"beta1", 0.5}, {"beta2", 0.75}, {"weight_decay", 2}});
  p.set_grad(from_values<double>({8, 8, 0}));
  lion.step();
  CHECK(numbers(p) == Numbers{0.25, 0.75, 2});
  p.set_grad(from_values<double>({-1, -4, 4}));
  lion.step();
  CHECK(numbers(p) == Numbers{-0.125, 0.625, 0.75});
  CHECK(numbers(lion.state_dict().at("state.0.exp_avg")) == Numbers{1.25, 0.5, 1});
}

TEST_CASE("a custom optimizer has groups and schedules, and counts each parameter's steps") {
  const Variables ours{weights_of({2, 3}), weights_of({}), weights_of({0}), weights_of({4})};
  const Variables theirs{weights_of({2, 3}), weights_of({}), weights_of({0}), weights_of({4})};
  HandmadeAdam custom({{{ours[0], ours[1]}}, {{ours[2]}, {{"beta2", 0.5}}}},
                      {{"weight_decay", 0.3}});
  optim::AdamW fused({{{theirs[0], theirs[1]}}, {{theirs[2]}}}, {.weight_decay = 0.3});
  custom.add_param_group({ours[3]}, {{"beta2", 0.9}});
  fused.add_param_group({theirs[3]}, {.betas = {0.9, 0.9}});
  optim::OneCycleLR our_schedule(custom, {0.1, 0.2, 0.3}, 8);
  optim::OneCycleLR their_schedule(fused, {0.1, 0.2, 0.3}, 8);
  for (int i = 0; i < 8; ++i) {
    step_on_cosines(custom, {ours.begin() + i % 2, ours.end()});
    step_on_cosines(fused, {theirs.begin() + i % 2, theirs.end()});
    our_schedule.step();
    their_schedule.step();
  }
  for (std::size_t i = 0; i < ours.size(); ++i) CHECK(check_close(ours[i], theirs[i], to_rounding));
  CHECK(custom.options(2).at("beta1") == fused.options(2).betas.first);
}

TEST_CASE("a custom optimizer takes sparse gradients as their dense equals, or lazily") {
  const auto check_against = [](auto fused, const Variable& theirs, bool lazy) {
    const Variable ours = weights_of({2, 5}).detach().t().requires_grad_();  // not contiguous
    HandmadeAdam custom({ours}, {{"lr", 0.1}, {"weight_decay", 0.5}, {"lazy", lazy}});
    for (const Variable& ids : {ints({3, 1, 3}), ints({0}), ints({}), ints({1, 4})}) {
      for (const Variable& table : {ours, theirs}) {
        table.set_grad({});
        sin(embedding(ids, table, {.sparse = true})).sum().backward();
      }
      custom.step();
      fused.step();
    }
    for (const Variable& table : {ours, theirs})
      table.set_grad(sparse_coo(ints({2, 2, 0, 1, 1, 0}).reshape({2, 3}),
                                from_values<double>({1, 2, 3}), {5, 2}));
    custom.step();
    fused.step();
    CHECK(check_close(ours, theirs, to_rounding));
  };
  const Variable eager = weights_of({2, 5}).detach().t().contiguous().requires_grad_();
  const Variable lazy = eager.detach().clone().requires_grad_();
  check_against(optim::AdamW({eager}, {.lr = 0.1, .weight_decay = 0.5}), eager, false);
  check_against(optim::SparseAdam({lazy}, {.lr = 0.1, .weight_decay = 0.5}), lazy, true);
}

TEST_CASE("a custom step, lazy or not, outdates what the tape has saved") {
  for (const bool lazy : {false, true}) {
    const Variable table = weights_of({5, 2});
    HandmadeAdam optimizer({table}, {{"lazy", lazy}});
    embedding(ints({3}), table, {.sparse = true}).sum().backward();
    const Variable loss = sin(table).sum();
    optimizer.step();
    CHECK_REFUSED(loss.backward(), "in place");
  }
}

TEST_CASE("a custom optimizer resumes from a checkpoint, and refuses another's state whole") {
  const Folder folder;
  Variable first = weights_of({2, 3});
  HandmadeAdam stopped({first}, {{"lr", 0.1}, {"beta2", 0.9}});
  optim::ExponentialLR schedule(stopped, 0.5);
  for (int i = 0; i < 3; ++i) step_on_cosines(stopped, {first});
  schedule.step();
  io::save_checkpoint({{"p", first}, {"optimizer", stopped}}, folder / "run");

  Variable second = weights_of({2, 3});
  HandmadeAdam resumed({second});
  io::load_checkpoint({{"p", second}, {"optimizer", resumed}}, folder / "run");
  CHECK(resumed.options() == stopped.options());
  CHECK_REFUSED(resumed.load_state_dict(Lion({first}).state_dict()), "that of \"Lion\"");
  CHECK_REFUSED(resumed.load_state_dict(HandmadeAdam({weights_of({3, 2})}).state_dict()),
                "parameter 0 was saved with shape");
  step_on_cosines(stopped, {first});
  step_on_cosines(resumed, {second});
  CHECK(numbers(first) == numbers(second));
}

TEST_CASE("a custom optimizer computes in float32 at least, and its state follows Module::to") {
  nn::Linear layer(3, 2, {.bias = false});
  layer.to(DType::bfloat16);
  ScriptedOptimizer optimizer(layer.parameters(), [](auto& p, auto& g, CustomStep& step) {
    const Variable sums = step.state("row_sums", {2});
    CHECK((p.dtype() == sums.dtype() && g.dtype() == sums.dtype()));
    CHECK(!(is_grad_enabled() || is_autocast_enabled()));
    sums += step.is_first() ? 256 : 1;
    p.copy_(sums.unsqueeze(1) - 256);
  });
  const Autocast autocast;
  for (int i = 0; i < 3; ++i) step_on_cosines(optimizer, layer.parameters());
  CHECK(numbers(layer.weight) == Numbers(6, 2));
  layer.to(DType::float64);
  step_on_cosines(optimizer, layer.parameters());
  CHECK(numbers(layer.weight) == Numbers(6, 3));
  CHECK(optimizer.state_dict().at("state.0.row_sums").dtype() == DType::float64);
}

TEST_CASE("an update that writes to an option leaves it alone for the next parameter") {
  const Variables both{weights_of({1}), weights_of({1})};
  ScriptedOptimizer optimizer(both,
                              [](auto& p, auto&, CustomStep& step) { p -= (step["lr"] *= 2); });
  step_on_cosines(optimizer, both);
  CHECK(numbers(cat(both)) == Numbers{-1, -1});
}

TEST_CASE("a custom optimizer refuses names and numbers that do not fit") {
  const Variable p = weights_of({2});
  CHECK_REFUSED(Lion({p}, {{"beta", 0.5}}), "no option \"beta\"; expected one of beta1, beta2");
  CHECK_REFUSED(Lion({p}, {{"lr", -1}}), "lr must be in");
  CHECK_REFUSED(Lion(Variables()), "there are no parameters");
  CHECK_REFUSED(ScriptedOptimizer({p}, nullptr, {{"rate", 1}}), "must include \"lr\"");
  Lion lion({p});
  CHECK_REFUSED(lion.set_options({{"lr", 1}, {"beta1", NAN}}), "beta1 must be a number");
  CHECK(lion.lr() == 1e-4);
  ScriptedOptimizer plain({p}, nullptr);
  CHECK_REFUSED(optim::OneCycleLR(plain, 0.1, 10), "there is no momentum to cycle");

  const auto run = [&](ScriptedOptimizer::Script script) {
    ScriptedOptimizer optimizer({p}, script);
    step_on_cosines(optimizer, {p});
  };
  CHECK_REFUSED(run([](auto&, auto&, CustomStep& step) { (void)step["eps"]; }),
                "no option \"eps\"");
  CHECK_REFUSED(run([](auto&, auto&, CustomStep& step) { (void)step.state("step"); }),
                "the name \"step\" of a state");
  CHECK_REFUSED(run([](auto&, auto&, CustomStep& step) {
                  (void)step.state("m");
                  (void)step.state("m", {3});
                }),
                "has shape [2], but the step asks for [3]");
}

}  // namespace
}  // namespace ember::test
