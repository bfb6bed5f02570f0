#include <cmath>
#include <limits>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Variable doubles(std::initializer_list<double> values, const Shape& shape) {
  return from_values<double>(values, shape);
}

Variable leaf(const Variable& values) { return values.detach().requires_grad_(); }

struct Trial {
  bool sparse = true;
  bool transposed = false;
  DType dtype = DType::float32;
};

/// The parameter after steps with uncoalesced gradients of every split, or with their dense equals.
template <class Optimizer>
Variable stepped(const typename Optimizer::Options& options, const Trial& trial) {
  manual_seed(5);
  const Shape shape{900, 3, 13};
  // Eighths, which every dtype holds and adds exactly.
  const auto values = [&](const Shape& extents) {
    return (randint(-8, 9, extents) / 8.0).to(trial.dtype);
  };
  const auto at = [](std::int64_t limit, std::int64_t count) {
    return randint(0, limit, {1, count});
  };
  const Variable start = values(shape);
  const Variable parameter =
      leaf(trial.transposed ? start.transpose(0, 2).clone().transpose(0, 2) : start.clone());
  Optimizer optimizer({parameter}, options);
  const Variables gradients{
      sparse_coo(at(900, 700), values({700, 3, 13}), shape), sparse_zeros(shape).to(trial.dtype),
      sparse_coo(cat({at(900, 5000), at(3, 5000), at(13, 5000)}), values({5000}), shape),
      values(shape), sparse_coo(cat({at(900, 2000), at(3, 2000)}), values({2000, 13}), shape)};
  for (const Variable& gradient : gradients) {
    parameter.set_grad(trial.sparse ? gradient : to_dense(gradient));
    optimizer.step();
  }
  CHECK(numbers(parameter) != numbers(start));
  return parameter.detach();
}

/// A row's squares are summed in an order that follows the split, which may change the last bits.
template <class Optimizer>
void check_sparse_equals_dense(const typename Optimizer::Options& options) {
  const bool is_exact =
      !std::same_as<Optimizer, optim::RowwiseAdagrad> || options.weight_decay == 0;
  const RestoreSettings restore;
  set_num_threads(1);
  const Variable dense = stepped<Optimizer>(options, {.sparse = false});
  const Variable sparse = stepped<Optimizer>(options, {});
  CHECK(amax(abs(sparse - dense)).item<double>() <= (is_exact ? 0 : 1e-6));
  set_num_threads(3);
  CHECK(numbers(stepped<Optimizer>(options, {.transposed = true})) == numbers(sparse));
  for (const auto& [dtype, error] :
       {std::pair(DType::float16, 5e-3), std::pair(DType::bfloat16, 4e-2),
        std::pair(DType::float64, 1e-5)})
    CHECK(amax(abs(stepped<Optimizer>(options, {.dtype = dtype}) - dense)).template item<double>() <
          error);
}

/// From 1, with a gradient of `first` and then of `second`.
template <class Optimizer>
doctest::Approx after_two_steps(const typename Optimizer::Options& options, double first = 2,
                                double second = 2) {
  const Variable x = ones({}, {.dtype = DType::float64, .requires_grad = true});
  Optimizer optimizer({x, x}, options);
  for (const double slope : {first, second}) {
    optimizer.zero_grad();
    (slope * x).backward();
    optimizer.step();
  }
  return doctest::Approx(x.item<double>()).epsilon(1e-12);
}

/// Ones [2, 2], after a step that stores 1 + 1 at [0, 0], and one that stores row 1 as zeros.
template <class Optimizer>
void check_lazy(const typename Optimizer::Options& options, const Numbers& expected) {
  const Variable x = leaf(doubles({1, 1, 1, 1}, {2, 2}));
  Optimizer optimizer({x}, options);
  x.set_grad(sparse_coo(ints({0, 0, 0, 0}).reshape({2, 2}), doubles({1, 1}, {2}), {2, 2}));
  optimizer.step();
  x.set_grad(sparse_coo(ints({1}).reshape({1, 1}), doubles({0, 0}, {1, 2}), {2, 2}));
  optimizer.step();
  assert_close(x.detach(), from_values(expected, {2, 2}));
}

/// The most memory that a step takes, beyond the table and the optimizer's state.
template <class Optimizer>
std::int64_t bytes_of_a_step(std::int64_t rows, const typename Optimizer::Options& options) {
  const nn::EmbeddingBag table(rows, 16, {.sparse = true});
  Optimizer optimizer(table.parameters(), options);
  const Variable ids = arange(0, 4096).reshape({256, 16});
  const auto step = [&] {
    table(ids).sum().backward();
    optim::clip_grad_norm(table.parameters(), 1);
    optimizer.step();
    optimizer.zero_grad({.set_to_none = false});
  };
  step();
  const std::int64_t before = memory_stats().bytes_in_use;
  reset_peak_memory();
  step();
  CHECK(memory_stats().bytes_in_use == before);
  return memory_stats().peak_bytes_in_use - before;
}

template <class Optimizer>
void check_memory_follows_the_batch(const typename Optimizer::Options& options) {
  CHECK(bytes_of_a_step<Optimizer>(50'000, options) <= bytes_of_a_step<Optimizer>(5'000, options));
}

}  // namespace

TEST_CASE("a sparse gradient of any split gives what its dense equal does, in every dtype") {
  using namespace optim;
  check_sparse_equals_dense<SGD>({.lr = 0.1});
  check_sparse_equals_dense<SGD>(
      {.lr = 0.1, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true});
  check_sparse_equals_dense<Adagrad>({.lr = 0.1, .lr_decay = 0.5});
  check_sparse_equals_dense<Adagrad>(
      {.lr = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 1});
  check_sparse_equals_dense<RowwiseAdagrad>({.lr = 0.1});
  check_sparse_equals_dense<RowwiseAdagrad>({.lr = 0.1, .weight_decay = 0.1});
  check_sparse_equals_dense<RMSprop>({.momentum = 0.5, .centered = true});
  check_sparse_equals_dense<Adam>({.lr = 0.1, .amsgrad = true});
  check_sparse_equals_dense<AdamW>({.lr = 0.1, .weight_decay = 0.5});
}

TEST_CASE("options follow PyTorch's formulas, and a parameter listed twice is stepped once") {
  using namespace optim;
  using std::sqrt;
  CHECK(after_two_steps<SGD>({.lr = 0.125, .maximize = true}) == 1.5);
  CHECK(after_two_steps<SGD>({.lr = 0.125, .momentum = 0.5, .dampening = 0.75}) ==
        1 - 0.125 * (2 + 1.5));
  CHECK(after_two_steps<SGD>({.lr = 0.125, .momentum = 0.5, .nesterov = true}) ==
        1 - 0.125 * (3 + 3.5));
  CHECK(after_two_steps<SGD>({.lr = 0.25, .weight_decay = 1}) == 0.25 - 0.25 * 2.25);

  const AdagradOptions decaying{.lr = 1, .lr_decay = 1, .initial_accumulator_value = 12, .eps = 0};
  CHECK(after_two_steps<Adagrad>(decaying) == 0.5 - 1 / sqrt(20));
  CHECK(after_two_steps<RowwiseAdagrad>(decaying) == 0.5 - 1 / sqrt(20));
  const AdagradOptions climbing{.lr = 1, .weight_decay = 1, .eps = 1, .maximize = true};
  CHECK(after_two_steps<Adagrad>(climbing) == 1.5 + 0.5 / (sqrt(1.25) + 1));
  CHECK(after_two_steps<RowwiseAdagrad>(climbing) == 1.5 + 0.5 / (sqrt(1.25) + 1));

  CHECK(after_two_steps<RMSprop>({.lr = 1, .alpha = 0.75, .eps = 1, .maximize = true}) ==
        2 + 2 / (sqrt(1.75) + 1));
  CHECK(after_two_steps<RMSprop>({.lr = 1, .alpha = 0.75, .eps = 0, .weight_decay = 1}, 1, 3) ==
        -1 - 2 / sqrt(1.75));
  CHECK(after_two_steps<RMSprop>({.lr = 1, .alpha = 0.75, .eps = 0, .momentum = 0.5}) ==
        -2 - 2 / sqrt(1.75));
  CHECK(after_two_steps<RMSprop>({.lr = 1, .alpha = 0.5, .eps = 0, .centered = true}) ==
        -1 - 2 / sqrt(0.75));

  CHECK(after_two_steps<Adam>({.lr = 0.25, .eps = 2, .maximize = true}) == 1.25);
  CHECK(after_two_steps<Adam>({.lr = 0.25, .eps = 0, .weight_decay = 4}, -2, -1) == 0.5);
  CHECK(after_two_steps<Adam>({.lr = 1, .betas = {0.5, 0}, .eps = 0, .amsgrad = true}, 2, 1) ==
        -2.0 / 3);
  CHECK(after_two_steps<AdamW>({.lr = 1, .betas = {0.5, 0}, .eps = 0, .amsgrad = true}, 2, 1) ==
        -0.01 * 0.99 - 2.0 / 3);
  CHECK(after_two_steps<AdamW>({.lr = 0.25, .eps = 2, .weight_decay = 2, .maximize = true}) ==
        0.625 * 0.5 + 0.125);
  CHECK(after_two_steps<SparseAdam>({.lr = 1, .betas = {0, 0.75}, .eps = 1, .maximize = true}) ==
        1.5 + sqrt(1.75) / (sqrt(1.75) + 1));
}

TEST_CASE("lazy decay and SparseAdam reach each stored entry once, and no other") {
  using namespace optim;
  check_lazy<SGD>({.lr = 0.5, .weight_decay = 1, .lazy_decay = true}, {-0.5, 1, 0.5, 0.5});
  check_lazy<SGD>({.lr = 0.5, .momentum = 0.5, .weight_decay = 1, .lazy_decay = true},
                  {-1, 1, 0.5, 0.5});
  const AdagradOptions lazy{.lr = 0.5, .weight_decay = 1, .lazy_decay = true};
  check_lazy<Adagrad>(lazy, {0, 1, 0.5, 0.5});
  check_lazy<RowwiseAdagrad>(lazy, {0.5 - 1 / std::sqrt(2), 1, 0.5, 0.5});
  check_lazy<SparseAdam>({.lr = 0.5, .eps = 1e-12, .weight_decay = 1}, {0, 1, 0.5, 0.5});
}

TEST_CASE("RowwiseAdagrad takes the mean square of a long row accurately, and empty parameters") {
  const Variable x = zeros({2, 1'000'003}, {.requires_grad = true});
  const Variables empties{leaf(zeros({0, 3})), leaf(zeros({3, 0}))};
  optim::RowwiseAdagrad optimizer({x, empties[0], empties[1]}, {.lr = 1});
  x.set_grad(from_values<float>({0.1F, 0.7F}, {2, 1}).expand(x.shape()));
  for (const Variable& none : empties) none.set_grad(zeros_like(none));
  optimizer.step();
  CHECK(amax(abs(x + 1)).item<double>() < 1e-6);
}

TEST_CASE("centered RMSprop stays finite under a steady gradient") {
  const Variable x = zeros({1000}, {.requires_grad = true});
  optim::RMSprop optimizer({x}, {.alpha = 0.7, .centered = true});
  x.set_grad(linspace(0.1, 3, 1000));
  for (int step = 0; step < 100; ++step) optimizer.step();
  CHECK(all(isfinite(x)).item<bool>());
}

TEST_CASE("zero_grad can leave zeros of the gradient's own kind") {
  const nn::Embedding table(5, 2, {.sparse = true});
  const Variable x = ones({2}, {.requires_grad = true});
  const Variable unused = ones({2}, {.requires_grad = true});
  optim::SGD optimizer({table.weight, x, unused});
  (table(ints({1, 3})) * x).sum().backward();
  const Variable kept = x.grad();
  const Numbers before = numbers(kept);

  table.zero_grad({.set_to_none = false});
  CHECK(table.weight.grad().nnz() == 0);
  optimizer.zero_grad({.set_to_none = false});
  CHECK(table.weight.grad().nnz() == 0);
  CHECK(x.grad().to_vector<double>() == Numbers{0, 0});
  CHECK(!unused.grad().defined());
  CHECK(numbers(kept) == before);

  table(ints({4})).sum().backward();
  CHECK(table.weight.grad().nnz() == 1);
  table.zero_grad();
  CHECK(!table.weight.grad().defined());
}

TEST_CASE("clipping takes any mix of gradients, and changes nothing that they alias") {
  const Variable elements = from_values<float>({3, -4});
  const Variable stored = from_values<float>({20, -8}, {2, 1});
  const Variable repeats = sparse_coo(ints({1, 1}).reshape({1, 2}), stored, {3, 1});
  const Variable a = leaf(zeros({2}));
  const Variable b = leaf(zeros({3, 1}));
  const Variable c = leaf(zeros({4}));
  const Variables parameters{a, b, c, a, leaf(zeros({1}))};
  a.set_grad(elements);
  b.set_grad(repeats);
  c.set_grad(sparse_zeros({4}));

  SUBCASE("by norm") {
    CHECK(optim::clip_grad_norm(parameters, 100, {.norm_type = 1}).item<double>() == 19);
    CHECK(optim::clip_grad_norm(parameters, infinity, {.norm_type = infinity}).item<double>() ==
          12);
    CHECK(numbers(a.grad()) == Numbers{3, -4});
    assert_close(optim::clip_grad_norm(parameters, 6.5), full({}, 13.0));
    assert_close(a.grad(), elements / 2);
    assert_close(to_dense(b.grad()), to_dense(repeats) / 2);
  }
  SUBCASE("by value") {
    optim::clip_grad_value(parameters, 3.5);
    CHECK(numbers(a.grad()) == Numbers{3, -3.5});
    CHECK(numbers(b.grad()) == Numbers{0, 3.5, 0});
  }
  CHECK(b.grad().nnz() == 1);
  CHECK(c.grad().nnz() == 0);
  CHECK(numbers(elements) == Numbers{3, -4});
  CHECK(numbers(stored) == Numbers{20, -8});
  CHECK(numbers(repeats) == Numbers{0, 12, 0});
}

TEST_CASE("clip_grad_norm copes with gradients that are huge, broadcast, absent or not finite") {
  for (const auto& [dtype, size] :
       {std::pair(DType::float16, 6e4), std::pair(DType::float32, 1e30)}) {
    const Variable x = zeros({4}, {.dtype = dtype, .requires_grad = true});
    x.set_grad(full({}, size, {.dtype = dtype}).expand({4}));
    assert_close(optim::clip_grad_norm({x}, 1), full({}, 2 * size));
    assert_close(x.grad(), full({4}, 0.5, {.dtype = dtype}));
  }
  const Variable x = leaf(doubles({0, 0}, {2}));
  CHECK(optim::clip_grad_norm({x}, 1).item<double>() == 0);
  x.set_grad(doubles({1, infinity}, {2}));
  CHECK_REFUSED(optim::clip_grad_norm({x}, 1, {.error_if_nonfinite = true}), "order 2 is inf");
  CHECK(numbers(x.grad()) == Numbers{1, infinity});
  assert_close(optim::clip_grad_norm({x}, 1), doubles({infinity}, {}));
  CHECK_REFUSED(optim::clip_grad_norm({x}, -1), "max_norm must be at least 0, but is -1");
  CHECK_REFUSED(optim::clip_grad_norm({x}, 1, {.norm_type = 0}), "norm_type must be positive");
  CHECK_REFUSED(optim::clip_grad_value({x}, -1), "clip_value must be at least 0, but is -1");
}

TEST_CASE("accumulated gradients and state never outgrow the table") {
  const nn::Embedding table(500, 64, {.sparse = true});
  optim::SGD optimizer(table.parameters(), {.momentum = 0.9});
  const std::int64_t before = memory_stats().bytes_in_use;
  for (int step = 0; step < 200; ++step) {
    table(randint(0, 500, {100})).sum().backward();
    optimizer.step();
  }
  CHECK(table.weight.grad().nnz() == 500);
  const std::int64_t table_bytes = table.weight.numel() * 4;
  CHECK(memory_stats().bytes_in_use - before < table_bytes * 5 / 2);  // a gradient and a buffer
}

TEST_CASE("a step on a table ten times larger takes no more memory") {
  using namespace optim;
  check_memory_follows_the_batch<SGD>({.weight_decay = 0.1, .lazy_decay = true});
  check_memory_follows_the_batch<Adagrad>({});
  check_memory_follows_the_batch<RowwiseAdagrad>({});
  check_memory_follows_the_batch<SparseAdam>({.weight_decay = 0.1});
  check_memory_follows_the_batch<AdamW>({});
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
  CHECK_REFUSED(optim::AdamW({x}, {.weight_decay = -1}), "AdamW: weight_decay must be");
  CHECK_REFUSED(optim::SparseAdam({x}, {.eps = -1}), "SparseAdam: eps must be");
  CHECK_REFUSED(optim::RowwiseAdagrad({x}, {.lr_decay = -1}), "RowwiseAdagrad: lr_decay must be");
  CHECK_REFUSED(optim::RMSprop({x}, {.alpha = 1.5}), "RMSprop: alpha must be in [0, 1)");
}
