#include "tests/data/files.hpp"
#include "tests/optim/rosenbrock.hpp"

namespace ember::test {
namespace {

constexpr optim::LBFGSOptions short_search{
    .max_iter = 5, .history_size = 3, .line_search_fn = optim::LineSearch::strong_wolfe};

TEST_CASE("LBFGS has PyTorch's iterates") { check_lbfgs_iterates(Device::cpu()); }

TEST_CASE("LBFGS resumes from a checkpoint with the same bits, under a schedule") {
  const Folder folder;
  Rosenbrock first;
  optim::LBFGS stopped({first.a, first.b}, short_search);
  optim::ExponentialLR schedule(stopped, 0.5);
  for (int i = 0; i < 2; ++i) (void)first.step(stopped);
  schedule.step();
  io::save_checkpoint({{"a", first.a}, {"b", first.b}, {"optimizer", stopped}}, folder / "run");

  Rosenbrock second;
  optim::LBFGS resumed({second.a, second.b});
  io::load_checkpoint({{"a", second.a}, {"b", second.b}, {"optimizer", resumed}}, folder / "run");
  CHECK(resumed.lr() == 0.5);
  StateDict broken = stopped.state_dict();
  broken.erase("state.0.old_dirs_1");
  CHECK_REFUSED(resumed.load_state_dict(broken), "old_dirs_1 is missing");
  broken["state.0.old_dirs_1"] = ones({4});
  CHECK_REFUSED(resumed.load_state_dict(broken), "old_dirs_1 has shape [4]");
  (void)first.step(stopped);
  (void)second.step(resumed);
  CHECK(numbers(first.point()) == numbers(second.point()));
}

TEST_CASE("a step of LBFGS whose closure throws is undone") {
  Rosenbrock calm;
  Rosenbrock troubled;
  optim::LBFGS one({calm.a, calm.b}, short_search);
  optim::LBFGS other({troubled.a, troubled.b}, short_search);
  (void)calm.step(one);
  (void)troubled.step(other);
  troubled.failing_evaluation = troubled.evaluations + 4;
  CHECK_REFUSED(troubled.step(other), "the closure failed");
  CHECK(numbers(calm.point()) == numbers(troubled.point()));
  (void)calm.step(one);
  (void)troubled.step(other);
  CHECK(numbers(calm.point()) == numbers(troubled.point()));
}

TEST_CASE("LBFGS takes sparse and missing gradients and mixed dtypes, under NoGrad") {
  const Variable table = zeros({3, 1}).requires_grad_();
  const Variable narrow = zeros({2}, {DType::bfloat16}).requires_grad_();
  const Variable unused = ones({2}).requires_grad_();
  optim::LBFGS optimizer({table, narrow, unused}, short_search);
  const NoGrad no_grad;
  optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = square(embedding(ints({2, 0}), table, {.sparse = true}) - 0.25).sum() +
                    square(narrow.to(DType::float32) - 0.25).sum();
    loss.backward();
    return loss;
  });
  CHECK(check_close(table.flatten(), from_values<float>({0.25, 0, 0.25})));
  CHECK(numbers(narrow) == Numbers{0.25, 0.25});
  CHECK(numbers(unused) == Numbers{1, 1});
}

TEST_CASE("the line search of LBFGS backs away from a loss that is NaN") {
  const Variable x = full({}, 3, {DType::float64}).requires_grad_();
  optim::LBFGS optimizer(
      {x}, {.lr = 20, .max_eval = 200, .line_search_fn = optim::LineSearch::strong_wolfe});
  optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = x - log(x);
    loss.backward();
    return loss;
  });
  CHECK(x.item() == doctest::Approx(1).epsilon(1e-3));
}

TEST_CASE("LBFGS refuses bad options and closures") {
  const Variable x = ones({2}).requires_grad_();
  CHECK_REFUSED(optim::LBFGS({x}, {.lr = -1}), "lr must be in");
  CHECK_REFUSED(optim::LBFGS({x}, {.max_eval = 0}), "max_eval must be at least 1");
  CHECK_REFUSED(optim::LBFGS({x}, {.history_size = 0}), "history_size must be at least 1");
  optim::LBFGS optimizer({x});
  CHECK_REFUSED(optimizer.step([&] { return x * 2; }), "one number, but gave shape [2]");
  CHECK_REFUSED(optimizer.step([] { return Variable(); }), "must return the loss");
  CHECK_REFUSED(static_cast<optim::Optimizer&>(optimizer).step(), "needs a closure");
}

}  // namespace
}  // namespace ember::test
