#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

Variable parameter(const Shape& shape = {1}) {
  return ones(shape, {.dtype = DType::float64, .requires_grad = true});
}

void step_with_ones(optim::Optimizer& optimizer) {
  for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
    for (const Variable& x : optimizer.parameters(group)) x.set_grad(ones_like(x));
  }
  optimizer.step();
}

/// Six steps, of which the last three are taken twice: by the same optimizer, and by a new one with
/// default options that has loaded its state. The third parameter has no gradient until then.
template <class Optimizer>
void check_resumes(const typename Optimizer::Options& options, DType dtype = DType::float32) {
  const auto make_parameters = [&] {
    const RandomOptions trained{.dtype = dtype, .requires_grad = true};
    return Variables{randn({5, 3}, trained), randn({}, trained), randn({2}, trained)};
  };
  const auto take_steps = [&](Optimizer& optimizer, const Variables& all, std::size_t moved) {
    for (int step = 0; step < 3; ++step) {
      for (std::size_t i = 0; i < moved; ++i) all[i].set_grad(randn(all[i].shape()).to(dtype));
      optimizer.step();
    }
  };
  const auto parts_of = [](Optimizer& optimizer, Variables& all) {
    return io::Parts{{"optimizer", optimizer}, {"a", all[0]}, {"b", all[1]}, {"c", all[2]}};
  };
  const Folder folder;
  Variables first = make_parameters();
  Optimizer unbroken({{{first[0]}}, {{first[1], first[2]}, {.lr = 0.3, .maximize = true}}},
                     options);
  take_steps(unbroken, first, 2);
  io::save_checkpoint(parts_of(unbroken, first), folder / "f");
  take_steps(unbroken, first, 3);

  Variables second = make_parameters();
  Optimizer resumed({{{second[0]}, {}}, {{second[1], second[2]}, {}}});
  io::load_checkpoint(parts_of(resumed, second), folder / "f");
  take_steps(resumed, second, 3);
  check_identical(io::pack(parts_of(resumed, second)), io::pack(parts_of(unbroken, first)));
}

}  // namespace

TEST_CASE("a group inherits the options that it leaves unset, and may set one to its default") {
  const Variables a = {parameter()};
  const Variables b = {parameter()};
  const Variables c = {parameter()};
  optim::SGD optimizer({{a}, {b, {.weight_decay = 0}}}, {.lr = 0.25, .weight_decay = 1});
  optimizer.add_param_group(c, {.lr = 0.125});
  step_with_ones(optimizer);
  CHECK(numbers(cat({a[0], b[0], c[0]})) == Numbers{0.5, 0.75, 0.75});

  optimizer.set_lr(2, 1);
  CHECK(optimizer.lrs() == Numbers{0.25, 2, 0.125});
  optimizer.set_lr(1);
  CHECK(optimizer.lrs() == Numbers{1, 1, 1});

  const optim::Adam adam({{a, {.betas = {0.5, 0.75}}}}, {.eps = 1});
  CHECK(adam.options().betas.second == 0.75);
  CHECK(adam.options().eps == 1);
}

TEST_CASE("a refused group or option changes nothing") {
  const Variable x = parameter();
  optim::SGD optimizer({x, x});
  CHECK_REFUSED(optimizer.add_param_group({parameter(), x}), "is in groups 0 and 1");
  CHECK_REFUSED(optimizer.add_param_group({parameter()}, {.nesterov = true}), "nesterov needs");
  CHECK_REFUSED(optimizer.set_options({.lr = 1, .momentum = -1}), "momentum must be in");
  CHECK_REFUSED(optimizer.set_lr(1, 1), "there is no group 1");
  CHECK(optimizer.lrs() == Numbers{1e-3});
  CHECK(optimizer.parameters().size() == 1);
}

TEST_CASE("momentum that is switched on later starts as the gradient") {
  const Variable x = parameter();
  optim::SGD optimizer({x}, {.lr = 1, .dampening = 0.5});
  step_with_ones(optimizer);
  optimizer.set_options({.momentum = 0.25});
  step_with_ones(optimizer);
  step_with_ones(optimizer);
  CHECK(numbers(x) == Numbers{1 - 1 - 1 - 0.75});
}

TEST_CASE("state follows a module to another dtype") {
  nn::Linear layer(2, 2);
  optim::Adagrad optimizer(layer.parameters());
  step_with_ones(optimizer);
  layer.to(DType::float64);
  step_with_ones(optimizer);
  const Variable sum = optimizer.state_dict().at("state.1.sum");
  CHECK(sum.dtype() == DType::float64);
  CHECK(numbers(sum) == Numbers{2, 2});
}

TEST_CASE("every optimizer resumes bit for bit, with its options") {
  check_resumes<optim::SGD>({.lr = 0.1});
  check_resumes<optim::SGD>({.momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1});
  check_resumes<optim::SGD>(
      {.momentum = 0.9, .weight_decay = 0.1, .nesterov = true, .lazy_decay = true});
  check_resumes<optim::Adagrad>({.lr_decay = 0.1, .initial_accumulator_value = 2, .eps = 0.1});
  check_resumes<optim::RowwiseAdagrad>({.lr_decay = 0.1});
  check_resumes<optim::RMSprop>({.alpha = 0.5, .momentum = 0.5});
  check_resumes<optim::RMSprop>({.momentum = 0.5, .centered = true});
  check_resumes<optim::Adam>({.betas = {0.5, 0.1}, .amsgrad = true});
  check_resumes<optim::AdamW>({.lr = 0.1, .weight_decay = 0.3}, DType::bfloat16);
  check_resumes<optim::SparseAdam>({.weight_decay = 0.3}, DType::float64);
}

TEST_CASE("an optimizer copies a state in, or refuses it whole") {
  optim::Adam source({parameter({2}), parameter({3})}, {.lr = 0.5});
  step_with_ones(source);
  const StateDict state = source.state_dict();

  optim::Adam target({parameter({2}), parameter({3})});
  const StateDict before = target.state_dict();
  const auto load_with = [&](const std::string& key, const Variable& value) {
    StateDict changed = state;
    changed[key] = value;
    if (!value.defined()) changed.erase(key);
    target.load_state_dict(changed);
  };
  CHECK_REFUSED(load_with("state.1.exp_avg", ones({4})), "parameter 1: exp_avg has shape [4]");
  CHECK_REFUSED(load_with("state.1.exp_avg", {}), "exp_avg is missing");
  CHECK_REFUSED(load_with("state.1.exp_avg_sq", {}), "exp_avg_sq is missing");
  CHECK_REFUSED(load_with("state.1.step", full({}, -1)), "step is -1");
  CHECK_REFUSED(load_with("state.2.step", full({}, 1)), "\"2.step\" is unexpected");
  CHECK_REFUSED(load_with("param_groups.0.eps", {}), "eps: it is missing");
  CHECK_REFUSED(load_with("param_groups.0.beta1", parameter({})), "the first beta must be");
  CHECK_REFUSED(target.load_state_dict(optim::AdamW({parameter()}).state_dict()),
                "the state is that of \"AdamW\"");
  CHECK_REFUSED(target.load_state_dict(optim::Adam({parameter()}).state_dict()),
                "groups of [1] parameters, but the optimizer has [2]");
  check_identical(target.state_dict(), before);

  target.load_state_dict(state);
  const Numbers mean = numbers(state.at("state.0.exp_avg"));
  step_with_ones(target);
  CHECK(numbers(state.at("state.0.exp_avg")) == mean);
}
