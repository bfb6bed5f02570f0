#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// The parameter after three steps, from sparse gradients of two splits or from their dense equals.
template <class Optimizer>
Numbers stepped(const typename Optimizer::Options& options, bool sparse, bool transposed = false) {
  manual_seed(5);
  const Variable start = randn({900, 37});
  const Variable parameter =
      (transposed ? start.t().clone().t() : start.clone()).detach().requires_grad_();
  Optimizer optimizer({parameter}, options);
  const Variables gradients{sparse_coo(randint(0, 900, {1, 700}), randn({700, 37}), {900, 37}),
                            sparse_zeros({900, 37}),
                            sparse_coo(randint(0, 37, {2, 500}), randn({500}), {900, 37})};
  for (const Variable& gradient : gradients) {
    parameter.set_grad(sparse ? gradient : to_dense(gradient));
    optimizer.step();
  }
  CHECK(numbers(parameter) != numbers(start));
  return numbers(parameter);
}

template <class Optimizer>
void check_sparse_equals_dense(const typename Optimizer::Options& options) {
  const Numbers dense = stepped<Optimizer>(options, false);
  CHECK(stepped<Optimizer>(options, true) == dense);
  CHECK(stepped<Optimizer>(options, true, true) == dense);
}

template <class Optimizer>
double after_two_steps(const typename Optimizer::Options& options) {
  const Variable x = ones({}, {.dtype = DType::float64, .requires_grad = true});
  Optimizer optimizer({x, x}, options);
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    (2 * x).backward();
    optimizer.step();
  }
  return x.item<double>();
}

}  // namespace

TEST_CASE("a sparse gradient gives exactly what its dense equal does") {
  check_sparse_equals_dense<optim::SGD>({.lr = 0.1});
  check_sparse_equals_dense<optim::SGD>(
      {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true});
  check_sparse_equals_dense<optim::Adagrad>({.lr_decay = 0.5, .initial_accumulator_value = 1});
  check_sparse_equals_dense<optim::Adagrad>({.weight_decay = 0.1});
  check_sparse_equals_dense<optim::Adam>({.amsgrad = true});
}

TEST_CASE("options follow PyTorch's formulas, and a parameter listed twice is stepped once") {
  CHECK(after_two_steps<optim::SGD>({.lr = 0.125, .maximize = true}) == 1.5);
  CHECK(after_two_steps<optim::SGD>({.lr = 0.125, .momentum = 0.5, .dampening = 0.75}) ==
        1 - 0.125 * (2 + 1.5));
  CHECK(after_two_steps<optim::Adagrad>(
            {.lr = 1, .lr_decay = 1, .initial_accumulator_value = 12, .eps = 0}) ==
        doctest::Approx(1 - 2 / 4.0 - 0.5 * 2 / std::sqrt(20)).epsilon(1e-12));
  CHECK(after_two_steps<optim::Adam>({.lr = 0.25, .eps = 0}) ==
        doctest::Approx(0.5).epsilon(1e-12));
}

TEST_CASE("a step invalidates what the tape saved") {
  const Variable x = ones({2}, {.requires_grad = true});
  optim::SGD optimizer({x});
  const Variable loss = (x * x).sum();
  loss.backward({.retain_graph = true});
  optimizer.step();
  CHECK_REFUSED(loss.backward(), "that mul saved");
}

TEST_CASE("bad parameters and options are refused") {
  const Variable x = ones({2}, {.requires_grad = true});
  CHECK_REFUSED(optim::SGD(Variables()), "there are no parameters");
  CHECK_REFUSED(optim::SGD({x * 2}), "is the result of an operation");
  CHECK_REFUSED(optim::SGD({x}, {.lr = -1}), "lr must be in [0, inf), but is -1");
  CHECK_REFUSED(optim::SGD({x}, {.nesterov = true}), "nesterov needs momentum");
  CHECK_REFUSED(optim::Adam({x}, {.betas = {0.9, 1}}), "the second beta must be in [0, 1)");
}
