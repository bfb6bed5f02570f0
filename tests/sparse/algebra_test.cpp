#include <cmath>
#include <functional>
#include <limits>
#include <string>

#include "tests/support/checks.hpp"
#include "tests/support/layouts.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr RandomOptions wide{.dtype = DType::float64};

/// One quantity, computed sparsely and densely.
struct Twins {
  Variable sparse;
  Variable dense;
};

/// A random chain of operations, run on both twins from the same leaves.
class Chain {
 public:
  explicit Chain(int seed) : dice_(seed) {
    manual_seed(seed);
    current_ = fresh_sparse({2 + dice_.below(3), 2 + dice_.below(3), 1 + dice_.below(3)});
  }

  void extend() {
    const Shape shape = current_.dense.shape();
    const int dim = dice_.below(shape.size());
    const int other = dice_.below(shape.size());
    const int choice = dice_.below(13);
    steps += std::to_string(choice) + " ";
    switch (choice) {
      case 0:
        return combine(fresh_sparse(shape), [](V a, V b) { return add(a, b, {.alpha = -0.5}); });
      case 1: return combine(fresh_sparse(thinned(shape)), [](V a, V b) { return a * b; });
      case 2: return combine(fresh_dense(thinned(shape)), [](V a, V b) { return b * a; });
      case 3: return combine(fresh_sparse(shape), [=](V a, V b) { return cat({a, b}, dim); });
      case 4: return combine(fresh_sparse(shape), [](V a, V b) { return a.clone() -= b; });
      case 5: return apply([](V x) { return tanh(x) + square(x) / 3; });
      case 6: return apply([=](V x) { return transpose(x, dim, other); });
      case 7:
        return apply([order = dice_.permutation(shape.size())](V x) { return permute(x, order); });
      case 8:
        return apply([=, picks = randint(0, shape[dim], {1 + dice_.below(4)})](V x) {
          return index_select(x, dim, picks);
        });
      case 9: return apply([=](V x) { return sum(x, dim, {.keepdim = true}); });
      case 10:
        return apply(
            [=](V x) { return vector_norm(x, dim, {.ord = 2.0 + other, .keepdim = true}); });
      case 11: return apply([](V x) { return x * x; });
      default: current_.sparse = to_sparse(current_.sparse, 1 + dim);
    }
  }

  /// Ends in a product with dense matrices on both sides, and compares values and two derivatives.
  void compare() {
    assert_close(to_dense(current_.sparse), current_.dense);
    apply([](V x) { return sum(x, 2); });
    combine(fresh_dense({current_.dense.size(1), 3}),
            [](V a, V b) { return matmul(a, b) + matmul(b.t(), a.t()).t(); });
    assert_close(current_.sparse, current_.dense);
    const Variable direction = randn_like(current_.dense);
    apply([&](V x) { return (x * direction).sum(); });
    for (int order = 1; order <= 2 && current_.dense.requires_grad(); ++order) {
      const GradOptions options{.create_graph = true, .materialize_grads = true};
      const Variables got = grad(current_.sparse, leaves_, options);
      const Variables expected = grad(current_.dense, leaves_, options);
      current_ = {current_.sparse * 0, current_.dense * 0};
      for (std::size_t i = 0; i < leaves_.size(); ++i) {
        assert_close(to_dense(got[i]), to_dense(expected[i]));
        current_ = {current_.sparse + square(got[i]).sum(),
                    current_.dense + square(expected[i]).sum()};
      }
    }
  }

  std::string steps;

 private:
  using V = const Variable&;

  /// A shape that broadcasts to this one.
  Shape thinned(Shape shape) {
    for (std::int64_t& extent : shape) extent = dice_.one_in(4) ? 1 : extent;
    return shape.slice(dice_.one_in(4) ? 1 : 0, shape.size());
  }

  Twins fresh_dense(const Shape& shape) {
    leaves_.push_back(randn(shape, wide).requires_grad_());
    return {leaves_.back(), leaves_.back()};
  }

  /// Of any split, sometimes zero-filled, usually with repeats. Its twin uses no sparse code.
  Twins fresh_sparse(const Shape& shape) {
    const int split = 1 + dice_.below(shape.size());
    const std::int64_t count =
        dice_.one_in(8) ? 0 : 1 + dice_.below(2 * shape.slice(0, split).numel());
    Variables indices;
    Variable block = zeros({count}, {.dtype = DType::int64});
    for (int dim = 0; dim < split; ++dim) {
      indices.push_back(randint(0, shape[dim], {count}));
      block = block * shape[dim] + indices.back();
    }
    const Shape inner = shape.slice(split, shape.size());
    const Variable values = fresh_dense(detail::join({count}, inner)).dense;
    const Variable placement =
        (arange(shape.slice(0, split).numel()).unsqueeze(1) == block).to(DType::float64);
    return {sparse_coo(stack(indices), values, shape),
            matmul(placement, values.reshape({count, inner.numel()})).reshape(shape)};
  }

  void apply(const std::function<Variable(V)>& function) {
    current_ = {function(current_.sparse), function(current_.dense)};
  }

  void combine(const Twins& other, const std::function<Variable(V, V)>& function) {
    current_ = {function(current_.sparse, other.sparse), function(current_.dense, other.dense)};
  }

  Dice dice_;
  Variables leaves_;
  Twins current_;
};

Variable entries(std::initializer_list<std::int64_t> indices, std::initializer_list<float> values,
                 const Shape& shape) {
  return sparse_coo(from_values(indices, {shape.size(), values.size()}), from_values(values),
                    shape);
}

}  // namespace

TEST_CASE("random chains of sparse operations equal their dense twins, gradients included") {
  for (int seed = 0; seed < 400; ++seed) {
    Chain chain(seed);
    for (int step = 0; step < 4; ++step) chain.extend();
    CAPTURE(seed);
    CAPTURE(chain.steps);
    CHECK_NOTHROW(chain.compare());
  }
}

TEST_CASE("cost follows what is stored, so a shape of 2^40 x 2^40 works") {
  constexpr std::int64_t side = std::int64_t{1} << 40;
  const Variable weights = from_values<float>({1, 2, 3}, {3}, {.requires_grad = true});
  const Variable a =
      sparse_coo(from_values<std::int64_t>({side - 1, 5, side - 1, 5, side - 1, 5}, {2, 3}),
                 weights, {side, side});
  const Variable symmetric = a + a.t() + sparse_zeros({side, side});
  CHECK(numbers(values(symmetric.detach())) == Numbers{6, 6});
  CHECK(indices(symmetric).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{5, side - 1, side - 1, 5});
  CHECK(index_select(cat({symmetric, a}), 0, ints({side + 5, 0, 5})).nnz() == 2);
  CHECK(sum(symmetric, 1).nnz() == 2);
  CHECK(vector_norm(symmetric, {.ord = infinity}).item<float>() == 6);
  CHECK(mean(symmetric).item<float>() == 12 * 0x1p-80F);
  CHECK(to_string(symmetric).find("nnz=2") != std::string::npos);
  sum(relu(symmetric) * a * full({1, 1}, 0.5)).backward();
  CHECK(numbers(weights.grad()) == Numbers{6, 6, 6});
  CHECK_REFUSED(to_dense(a), "more elements");

  const Variable leaf = a.detach().requires_grad_();
  sum(leaf * leaf).backward();
  CHECK(numbers(values(leaf.grad())) == Numbers{4, 8});
}

TEST_CASE("splits, stored zeros and CSR arrays") {
  const Variable matrix = from_values<float>({0, 0, 0, 4, 0, 5, 0, 0, 0, 0, 6, 0}, {4, 3});
  CHECK(to_sparse(matrix).nnz() == 3);
  CHECK(to_sparse(matrix, 1).nnz() == 2);
  CHECK(to_sparse(to_sparse(matrix, 1), 2).nnz() == 6);
  CHECK((to_sparse(matrix) * entries({1, 0, 2, 0}, {2, 2}, {4, 3})).nnz() == 1);
  CHECK(numbers(vector_norm(to_sparse(matrix), 1, {.ord = infinity})) == Numbers{0, 5, 0, 6});
  CHECK(numbers(vector_norm(to_sparse(matrix, 1), 1, {.ord = 0})) == Numbers{0, 2, 0, 1});

  const auto [starts, columns, stored] = to_csr(to_sparse(matrix));
  CHECK(numbers(starts) == Numbers{0, 0, 2, 2, 3});
  CHECK(numbers(columns) == Numbers{0, 2, 1});
  CHECK(numbers(stored) == Numbers{4, 5, 6});
  CHECK(numbers(sparse_csr(starts, columns, stored, {4, 3})) == numbers(matrix));
  CHECK_REFUSED(sparse_csr(ints({0, 2, 1, 2, 3}), columns, stored, {4, 3}),
                "offset 1 at position 2");
  CHECK_REFUSED(sparse_csr(starts, columns, stored, {4, 2}), "sparse_csr: index 2 of entry 1");
}

TEST_CASE("nothing densifies silently") {
  const Variable x = entries({0, 1}, {2}, {2, 2});
  CHECK_REFUSED(x + 1, "to_dense");
  CHECK_REFUSED(1 / x, "to_dense");
  CHECK_REFUSED(cos(x), "to_dense");
  CHECK_REFUSED(pow(x, 0), "to_dense");
  CHECK_REFUSED(clamp(x, 1), "to_dense");
  CHECK_REFUSED(amax(x), "to_dense");
  CHECK_REFUSED(logsumexp(x, 0), "to_dense");
  CHECK_REFUSED(matmul(x, sum(x, 0)), "to_dense");
  CHECK_REFUSED(x.reshape({4}), "to_dense");
  CHECK_REFUSED(cat({x, zeros({2, 2})}), "to_dense");
  CHECK_REFUSED(x.copy_(zeros({2, 2})), "to_dense");

  x += ones({2, 2});
  CHECK_FALSE(x.is_sparse());
  CHECK(numbers(x) == Numbers{1, 3, 1, 1});
}
