// Optimizers and schedules may be constructed and loaded in any order.

#include <algorithm>
#include <optional>
#include <string>

#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

namespace ember::test {
namespace {

using MakeSchedule = optim::LRScheduler (*)(optim::Optimizer&);

optim::LRScheduler warm_up(optim::Optimizer& optimizer) {
  return optim::LinearLR(optimizer, {.start_factor = 0.2, .total_iters = 4});
}

optim::LRScheduler halving(optim::Optimizer& optimizer) {
  return optim::MultiStepLR(optimizer, {0, 1, 3}, {.gamma = 0.5});
}

constexpr MakeSchedule every_schedule[] = {
    warm_up,
    halving,
    [](optim::Optimizer& o) -> optim::LRScheduler { return optim::StepLR(o, 2); },
    [](optim::Optimizer& o) -> optim::LRScheduler { return optim::ExponentialLR(o, 0.9); },
    [](optim::Optimizer& o) -> optim::LRScheduler { return optim::CosineAnnealingLR(o, 3); },
    [](optim::Optimizer& o) -> optim::LRScheduler { return optim::OneCycleLR(o, 2.0, 10); },
    [](optim::Optimizer& o) -> optim::LRScheduler {
      return optim::LambdaLR(o,
                             [](std::int64_t epoch) { return 1 / static_cast<double>(epoch + 2); });
    },
    [](optim::Optimizer& o) -> optim::LRScheduler {
      return optim::SequentialLR(o, {warm_up(o), optim::ExponentialLR(o, 0.5)}, {3});
    }};

/// An optimizer with up to two schedules. In `act`, 'O' loads the optimizer, 'a' and 'b' construct
/// a schedule, and 'A' and 'B' load it.
struct Scheduled {
  optim::SGD optimizer{{ones({1}).requires_grad_()}, {.lr = 1, .momentum = 0.5}};
  std::optional<optim::LRScheduler> schedules[2];

  void act(const std::string& actions, MakeSchedule a, MakeSchedule b,
           const Scheduled* saved = nullptr) {
    for (const char action : actions) {
      if (action == 'O') optimizer.load_state_dict(saved->optimizer.state_dict());
      if (action == 'a') schedules[0] = a(optimizer);
      if (action == 'b') schedules[1] = b(optimizer);
      if (action == 'A' || action == 'B')
        schedules[action - 'A']->load_state_dict(saved->schedules[action - 'A']->state_dict());
    }
  }

  /// The rate and the momentum before each step.
  Numbers run(int steps) {
    Numbers seen;
    for (int step = 0; step < steps; ++step) {
      seen.insert(seen.end(), {optimizer.lr(), optimizer.options().momentum});
      for (auto& schedule : schedules) {
        if (schedule) schedule->step();
      }
    }
    return seen;
  }
};

void check_resumes(const std::string& order, MakeSchedule a, MakeSchedule b = nullptr) {
  CAPTURE(order);
  Scheduled first;
  first.act(b == nullptr ? "a" : "ab", a, b);
  first.run(2);
  Scheduled second;
  second.act(order, a, b, &first);
  CHECK(
      check_close(from_values(second.run(4)), from_values(first.run(4)), {.rtol = 1e-12, .atol = 0})
          .passed());
}

TEST_CASE("every schedule resumes in any order, and without its optimizer's state") {
  for (const MakeSchedule make : every_schedule) {
    for (const char* order : {"aOA", "aAO", "OaA", "aA", "OaAOA"}) check_resumes(order, make);
  }
  Scheduled first;
  first.act("a", warm_up, nullptr);
  first.run(2);
  Scheduled second;
  second.act("OaA", warm_up, nullptr, &first);
  CHECK(check_close(from_values(second.run(3)), from_values({0.6, 0.5, 0.8, 0.5, 1.0, 0.5}))
            .passed());
}

TEST_CASE("so do two schedules that multiply") {
  std::string order = "ABOab";
  do {
    if (order.find('a') < order.find('A') && order.find('b') < order.find('B'))
      check_resumes(order, warm_up, halving);
  } while (std::ranges::next_permutation(order).found);
  check_resumes("abAB", warm_up, halving);
}

TEST_CASE("a new schedule starts from the loaded rate, beside one that resumes") {
  Scheduled first;
  first.act("b", nullptr, halving);
  first.run(2);
  for (const char* order : {"OabB", "ObaB", "ObBa", "bOBa"}) {
    Scheduled second;
    second.act(order, warm_up, halving, &first);
    CHECK(second.optimizer.lr() == doctest::Approx(0.25 * 0.2));
  }
}

TEST_CASE("what is set by hand, or by another schedule's step, survives a schedule's loading") {
  Scheduled first;
  first.act("ab", warm_up, halving);
  first.run(2);
  for (const char* before : {"Oa", "aO", "O"}) {
    Scheduled second;
    second.act(before, warm_up, halving, &first);
    second.optimizer.set_options({.lr = 0.01, .momentum = 0.25});
    second.act(second.schedules[0] ? "A" : "aA", warm_up, halving, &first);
    CHECK(second.run(1) == Numbers{0.01, 0.25});
  }
  Scheduled third;
  third.act("OabA", warm_up, halving, &first);
  for (auto& schedule : third.schedules) {
    if (&schedule == &third.schedules[1]) third.act("B", warm_up, halving, &first);
    if (schedule) schedule->step();
  }
  first.run(1);
  CHECK(third.optimizer.lr() == doctest::Approx(first.optimizer.lr()));
}

TEST_CASE("a schedule that has stepped leaves the rates when it is loaded, and says so") {
  const Warnings warnings;
  for (const bool with_optimizer : {true, false}) {
    Scheduled early;
    Scheduled late;
    early.act("a", warm_up, nullptr);
    late.act("a", warm_up, nullptr);
    late.run(3);
    late.act(with_optimizer ? "AO" : "A", warm_up, nullptr, &early);
    CHECK(late.run(1)[0] == doctest::Approx(with_optimizer ? 0.2 : 0.8));
    CHECK(warnings.only("loaded at step 0, but the rates are those of step 3") != with_optimizer);
  }
}

TEST_CASE("a schedule follows its optimizer, and refuses to outlive it") {
  std::optional<optim::SGD> optimizer(std::in_place, Variables{ones({1}).requires_grad_()},
                                      optim::SGDOptions{.lr = 1});
  optim::ExponentialLR schedule(*optimizer, 0.5);
  optim::ReduceLROnPlateau plateau(*optimizer);
  {
    optim::SGD moved = std::move(*optimizer);
    optimizer.reset();
    schedule.step();
    CHECK(moved.lr() == 0.5);
    moved = optim::SGD({ones({1}).requires_grad_()}, {.lr = 4});
    schedule.step();
    CHECK(moved.lr() == 2);
  }
  CHECK_REFUSED(schedule.step(), "has been destroyed");
  CHECK_REFUSED(plateau.step(1), "has been destroyed");
}

TEST_CASE("a reference to a group's options outlasts new groups and loading") {
  optim::SGD optimizer({ones({1}).requires_grad_()}, {.lr = 0.25});
  const auto& options = optimizer.options();
  for (int i = 0; i < 100; ++i) optimizer.add_param_group({ones({1}).requires_grad_()});
  optimizer.load_state_dict(optimizer.state_dict());
  CHECK(&options == &optimizer.options());
}

}  // namespace
}  // namespace ember::test
