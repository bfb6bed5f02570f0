#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using namespace ember::optim;

namespace {

Variable zero_weight() { return zeros({1}, {.requires_grad = true}); }

SGD two_groups() {
  return SGD({{{zero_weight()}}, {{zero_weight()}, {.lr = 0.5}}}, {.lr = 2, .momentum = 0.5});
}

void check_near(double got, double expected) {
  INFO(got, " against ", expected);
  CHECK(std::abs(got - expected) <= 1e-12 * expected);
}

/// The second group's rates and momenta must be these, which PyTorch 2.14 gave, even though every
/// step is taken by a new schedule and optimizer that have loaded the state of the last.
template <class Make>
void check_follows(const Make& make, const Numbers& rates, const Numbers& momenta = {},
                   const Numbers& metrics = {}) {
  StateDict state;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    INFO("step ", i);
    SGD optimizer = two_groups();
    auto schedule = make(optimizer);
    const io::Parts parts = {{"optimizer", optimizer}, {"schedule", schedule}};
    if (i > 0) io::unpack(parts, state);
    check_near(schedule.get_last_lr().at(1), rates[i]);
    check_near(optimizer.options(1).momentum, momenta.empty() ? 0.5 : momenta[i]);
    if constexpr (requires { schedule.step(); }) {
      CHECK(schedule.last_epoch() == static_cast<std::int64_t>(i));
      schedule.step();
    } else {
      schedule.step(metrics[i]);
    }
    state = io::pack(parts);
  }
}

}  // namespace

TEST_CASE("schedules give PyTorch's rates, and resume at any step") {
  check_follows([](SGD& o) { return StepLR(o, 3); },
                {0.5, 0.5, 0.5, 0.05, 0.05, 0.05, 0.005, 0.005, 0.005});
  check_follows([](SGD& o) { return MultiStepLR(o, {5, 2, 5}, {.gamma = 0.5}); },
                {0.5, 0.5, 0.25, 0.25, 0.25, 0.0625, 0.0625});
  check_follows([](SGD& o) { return ExponentialLR(o, 0.9); }, {0.5, 0.45, 0.405, 0.3645, 0.32805});
  check_follows([](SGD& o) { return CosineAnnealingLR(o, 5, {.eta_min = 0.01}); },
                {0.5, 0.4532091636219, 0.3307091636219, 0.1792908363781, 0.05679083637814, 0.01,
                 0.05679083637814, 0.1792908363781, 0.3307091636219});
  check_follows([](SGD& o) { return LinearLR(o); }, {0.1666666666667, 0.2333333333333, 0.3,
                                                     0.3666666666667, 0.4333333333333, 0.5, 0.5});
  check_follows(
      [](SGD& o) { return LinearLR(o, {.start_factor = 1, .end_factor = 0, .total_iters = 4}); },
      {0.5, 0.375, 0.25, 0.125, 0, 0, 0});
  check_follows([](SGD& o) { return LambdaLR(o, [](auto epoch) { return 1.0 / (1 + epoch); }); },
                {0.5, 0.25, 0.1666666666667, 0.125, 0.1});
  check_follows(
      [](SGD& o) {
        return SequentialLR(
            o, {LinearLR(o, {.start_factor = 0.1, .total_iters = 3}), CosineAnnealingLR(o, 6)},
            {3});
      },
      {0.05, 0.2, 0.35, 0.5, 0.4665063509461, 0.375, 0.25, 0.125, 0.03349364905389});
}

TEST_CASE("one cycle gives PyTorch's rates and momenta") {
  check_follows([](SGD& o) { return OneCycleLR(o, {3, 1}, 9); },
                {0.04, 0.6513582352346, 0.9944154354509, 0.8985666593464, 0.7056447289911,
                 0.462637102667, 0.2287299531596, 0.06089296975803, 4e-06},
                {0.95, 0.8863168504964, 0.8505584586887, 0.8601433746389, 0.8794356448435,
                 0.9037365046793, 0.9271273131933, 0.9439110786685, 0.95});
  const OneCycleLROptions options{.pct_start = 0.4,
                                  .anneal_strategy = AnnealStrategy::linear,
                                  .div_factor = 10,
                                  .final_div_factor = 100,
                                  .three_phase = true};
  check_follows([&](SGD& o) { return OneCycleLR(o, 1, 9, options); },
                {0.1, 0.4461538461538, 0.7923076923077, 0.8615384615385, 0.5153846153846,
                 0.1692307692308, 0.07171428571429, 0.03635714285714, 0.001},
                {0.95, 0.9115384615385, 0.8730769230769, 0.8653846153846, 0.9038461538462,
                 0.9423076923077, 0.95, 0.95, 0.95});

  Adam adam({zero_weight()});
  OneCycleLR single(adam, 1, 1);
  CHECK(adam.options().betas.first == 0.95);
  single.step();
  CHECK_REFUSED(single.step(), "this is step 2, but total_steps is 1");
}

TEST_CASE("a plateau lowers the rate when PyTorch's does") {
  check_follows(
      [](SGD& o) {
        return ReduceLROnPlateau(o, {.factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.1});
      },
      {0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 0.125, 0.1, 0.1}, {},
      {5, 4, 4, 3.9999, 4, 4, std::nan(""), 4, 4, 4, 3, 3});
  const ReduceLROnPlateauOptions options{.mode = PlateauMode::max,
                                         .patience = 0,
                                         .threshold = 0.5,
                                         .threshold_mode = ThresholdMode::abs,
                                         .eps = 1e-3};
  check_follows([&](SGD& o) { return ReduceLROnPlateau(o, options); },
                {0.5, 0.5, 0.05, 0.05, 0.005, 0.005, 0.0005, 0.0005}, {},
                {1, 1.4, 2, 2.5, 2.6, 0, 0, 0});
}

TEST_CASE("two schedules on one optimizer multiply, and a later one starts from set_lr") {
  SGD optimizer = two_groups();
  LRScheduler warm_up = LinearLR(optimizer, {.start_factor = 0.5, .total_iters = 2});
  LRScheduler decay = StepLR(optimizer, 4, {.gamma = 0.5});
  for (const double rate : {0.25, 0.375, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25, 0.125}) {
    check_near(optimizer.lr(1), rate);
    check_near(optimizer.lr(0), 4 * rate);
    warm_up.step();
    decay.step();
  }
  optimizer.set_lr(8);
  const LambdaLR halved(optimizer, [](std::int64_t) { return 0.5; });
  CHECK(optimizer.lrs() == Numbers{4, 4});
}

TEST_CASE("a schedule refuses bad options, and leaves the rates as they were") {
  SGD optimizer = two_groups();
  SGD other = two_groups();
  CHECK_REFUSED(StepLR(optimizer, 0), "step_size must be positive");
  CHECK_REFUSED(ExponentialLR(optimizer, -1), "gamma must be in");
  CHECK_REFUSED(CosineAnnealingLR(optimizer, 0), "t_max must be positive");
  CHECK_REFUSED(LinearLR(optimizer, {.start_factor = 0}), "start_factor must be positive");
  CHECK_REFUSED(OneCycleLR(optimizer, {1, 2, 3}, 9), "max_lr has 3 numbers");
  CHECK_REFUSED(LambdaLR(optimizer, [](std::int64_t) { return -1; }), "the rate must be in");
  CHECK_REFUSED(ReduceLROnPlateau(optimizer, {.factor = 1}), "factor must be in [0, 1)");
  CHECK_REFUSED(SequentialLR(optimizer, {StepLR(optimizer, 1)}, {1}), "one milestone fewer");
  CHECK_REFUSED(SequentialLR(optimizer, {StepLR(other, 1)}, {}), "made for another optimizer");
  CHECK(optimizer.lrs() == Numbers{2, 0.5});

  Adagrad adagrad({zero_weight()}, {.lr = 3});
  CHECK_REFUSED(OneCycleLR(adagrad, 1, 9), ".cycle_momentum = false");
  CHECK(adagrad.lr() == 3);

  StepLR schedule(optimizer, 1);
  CHECK_REFUSED(schedule.load_state_dict(ExponentialLR(other, 1).state_dict()),
                "the state is that of \"ExponentialLR\"");
  optimizer.add_param_group({zero_weight()});
  CHECK_REFUSED(schedule.step(), "has 3 groups, but had 2");
}

TEST_CASE("a schedule that starts after a resume sees the initial rates") {
  SGD first = two_groups();
  StepLR halving(first, 1, {.gamma = 0.5});
  halving.step();
  SGD resumed = two_groups();
  resumed.load_state_dict(first.state_dict());
  const LambdaLR constant(resumed, [](std::int64_t) { return 1.0; });
  CHECK(resumed.lr(0) == 2);
  CHECK(resumed.lr(1) == 0.5);
}
