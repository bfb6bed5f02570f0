// The paths of maps, reductions and optimizers that the small cases of other suites do not reach.

#include <cmath>

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("maps in every dtype, on and off a packet's boundary") {
  for (const DType dtype : {DType::uint8, DType::int32, DType::int64, DType::float16,
                            DType::bfloat16, DType::float32, DType::float64}) {
    for (const int start : {0, 1, 8}) {
      INFO(dtype, " from ", start);
      const auto compute = [=](const Variables& in) -> Variables {
        const Variable a = in[0].detach().slice(1, start);
        const Variable b = in[1].detach();
        return {a + a,
                a * b,
                floor_divide(a, b),
                a < b,
                where(a > 0, a, b),
                clamp(a, 1, 3),
                add_n({a, b, a, a, b, a, a, b, a})};
      };
      check_against_cpu(compute, {whole_numbers({5, 48}, dtype), randint(1, 5, {5, 1}).to(dtype)});
    }
  }
}

TEST_CASE("add_n rounds once, for few terms and for many") {
  for (const int count : {3, 64, 65}) {
    Variables terms;
    for (int k = 0; k < count; ++k) terms.push_back(randn({45}).to(DType::bfloat16));
    check_against_cpu([](const Variables& in) { return Variables{add_n(in)}; }, terms);
  }
}

TEST_CASE("reductions that are cut into chunks") {
  const std::pair<Shape, Dims> cases[] = {{{70'001}, 0},          {{3, 40'003}, 1},
                                          {{5001, 37}, 0},        {{30'001, 3}, 0},
                                          {{90, 3, 501}, {0, 2}}, {{2, 3001, 33}, 1}};
  for (const auto& [shape, dims] : cases) {
    INFO(shape, " over ", dims);
    const auto exact = [dims](const Variables& in) -> Variables {
      const Variable x = in[0].detach();
      return {sum(x, dims),     sum(x.to(DType::int32), dims),
              amin(x, dims),    argmax(x, dims[0]),
              any(x > 3, dims), all(x > -4, dims)};
    };
    check_against_cpu(exact, {whole_numbers(shape)});
    const auto rounded = [dims](const Variables& in) -> Variables {
      const Variable x = in[0].detach();
      return {logsumexp(x, dims), mean(x.to(DType::float16), dims), var(x + 100, dims),
              vector_norm(x, dims), softmax(x, dims[0])};
    };
    check_against_cpu(rounded, {randn(shape) + 1}, {});
  }
}

TEST_CASE("the first NaN wins a long maximum, and -inf adds nothing to a logsumexp") {
  const Variable x = full({2, 70'001}, -INFINITY, {.device = Device::cuda()});
  x[0][60'000] = 3;
  CHECK(numbers(logsumexp(x, 1)) == Numbers{3, -INFINITY});
  CHECK(numbers(argmax(x, 1)) == Numbers{60'000, 0});
  x[0][65'000] = NAN;
  x[0][69'000] = NAN;
  CHECK(numbers(argmax(x, 1)) == Numbers{65'000, 0});
}

TEST_CASE("a long float32 sum does not drift") {
  const Variable tenths = full({1}, 0.1, {.device = Device::cuda()}).expand({3'000'000});
  CHECK(tenths.sum().item<double>() == doctest::Approx(300'000).epsilon(1e-6));
}

TEST_CASE("cross entropy over more classes and rows than a block has threads") {
  for (const Shape& shape : {Shape{3, 5003}, Shape{2051, 7}}) {
    const auto compute = [](const Variables& in) -> Variables {
      return {cross_entropy(in[0], in[1],
                            {.weight = in[2].detach(), .ignore_index = 2, .label_smoothing = 0.1})};
    };
    check_against_cpu(compute, {randn(shape), randint(0, 7, {shape[0]}), rand({shape[1]})}, {});
  }
}

namespace {

template <class Optimizer>
void check_steps(const typename Optimizer::Options& options) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const int sparse_dim : {0, 1, 2}) {
      INFO(dtype, " with ", sparse_dim, " sparse dimensions");
      const auto compute = [&](const Variables& in) -> Variables {
        Variable parameter = in[0].detach().clone();
        parameter.requires_grad_();
        Optimizer optimizer({parameter}, options);
        for (const Variable& gradient : unbind(in[1].detach())) {
          parameter.set_grad(sparse_dim == 0 ? gradient : to_sparse(gradient, sparse_dim));
          optimizer.step();
        }
        return {parameter.detach()};
      };
      const Variable stored = (rand({2, 9, 1, 1}) < 0.6) * (rand({2, 9, 3, 1}) < 0.7);
      check_against_cpu(
          compute, {randn({9, 3, 70}).to(dtype), (randn({2, 9, 3, 70}) * stored).to(dtype)}, {});
    }
  }
}

}  // namespace

TEST_CASE("optimizers in every dtype, with dense and sparse gradients") {
  check_steps<optim::SGD>({.lr = 0.1, .momentum = 0.9});
  check_steps<optim::SGD>({.lr = 0.1, .weight_decay = 0.5, .lazy_decay = true});
  check_steps<optim::RMSprop>({.momentum = 0.5, .centered = true});
  check_steps<optim::AdamW>({.lr = 0.1});
  check_steps<optim::SparseAdam>({.lr = 0.1});
  check_steps<optim::RowwiseAdagrad>({.lr = 0.1});
  check_steps<optim::RowwiseAdagrad>({.lr = 0.1, .weight_decay = 0.5});
}
