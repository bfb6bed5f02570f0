// User-defined operations, and the accumulation of what their rules return.

#include "framework/autograd/record.hpp"

#include <algorithm>

#include "framework/core/parallel.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

/// Its rule gives `x` the same gradient whatever arrives.
Variable giving(V x, V gradient) {
  const auto rule = [](V /*g*/, V fixed) { return fixed.clone(); };
  return record("giving", zeros({}, doubles), wrt(x, rule, gradient));
}

Variable cube(V x) {
  const Variable y = empty_like(x);
  dispatch_floating("cube", x.dtype(), [&]<class T>() {
    const auto in = x.detach().contiguous().span<const T>();
    const auto out = y.span<T>();
    parallel_for(x.numel(), [&](std::int64_t begin, std::int64_t end) {
      for (auto i = begin; i < end; ++i) out[i] = convert<T>(in[i] * in[i] * in[i]);
    });
  });
  const auto rule = [](V g, V v) { return 3 * v * v * g; };
  return record("cube", y, wrt(x, rule, x));
}

TEST_CASE("an operation with a kernel of its own has derivatives of every order") {
  const Variable x = leaf({1, 2});
  CHECK(numbers(cube(x)) == Numbers{1, 8});
  CHECK(slope(cube(x.to(DType::float32)), x) == Numbers{3, 12});
  CHECK(slope(derivative(derivative(cube(x), x), x), x) == Numbers{6, 6});
  CHECK_FALSE(cube(x.detach()).requires_grad());
  CHECK_REFUSED((void)x.span<const double>(), "would cut its gradient");
}

TEST_CASE("a saved result is differentiable, however it is named") {
  const Variable x = leaf({1, 2});
  const auto rule = [](V g, V result) { return -g * result * result; };
  const Variable y = 1 / x.detach();
  for (V inverse : {record("inverse", y.clone(), wrt(x, rule, saved_result)),
                    record("inverse", y, wrt(x, rule, y))}) {
    CHECK(slope(derivative(inverse, x), x) == Numbers{2, 0.25});
    inverse += 1;
    CHECK_REFUSED(slope(inverse, x), "that inverse saved");
  }
}

TEST_CASE("a joint rule runs once, and is told which inputs want a gradient") {
  static std::vector<std::vector<bool>> calls;
  const auto rule = [](V g, const Variables& in, const std::vector<bool>& wanted) {
    calls.push_back(wanted);
    return Variables{wanted[0] ? g * in[1] : Variable(), wanted[1] ? g * in[0] : Variable()};
  };
  const auto product = [&](const Variables& in) {
    return record("product", in[0].detach() * in[1].detach(), wrt_all(in, rule, in, wanted_inputs));
  };
  const Variable a = leaf({1, 2});
  const Variable b = leaf({3});
  product({a, b}).sum().backward();
  CHECK(numbers(a.grad()) == Numbers{3, 3});
  CHECK(numbers(b.grad()) == Numbers{3});
  CHECK(slope(product({a, b}), b) == Numbers{3});
  CHECK(slope(product({a, b.detach()}), a) == Numbers{3, 3});
  CHECK(slope(product({a, a}), a) == Numbers{2, 4});
  CHECK(calls ==
        std::vector<std::vector<bool>>{{true, true}, {false, true}, {true, false}, {true, true}});
}

TEST_CASE("several results: an unused one gets zeros, and an integer one nothing") {
  const Variable x = leaf({1, 2});
  const auto rule = [](const Variables& g, V inverse) {
    CHECK_FALSE(g[2].defined());
    return 2 * g[0] - g[1] * inverse * inverse;
  };
  const Variables y = record_all("three", {2 * x.detach(), 1 / x.detach(), arange(2)},
                                 wrt(x, rule, saved_result[1]));
  CHECK_FALSE(y[2].requires_grad());
  y[0].register_hook([](V g) { return 10 * g; });
  CHECK(slope(y[0], x) == Numbers{20, 20});
  CHECK(slope(y[1], x) == Numbers{-1, -0.25});
  CHECK(slope(y[0] + 4 * y[1], x) == Numbers{16, 19});
  CHECK(slope(derivative(y[1], x), x) == Numbers{2, 0.25});
  CHECK_REFUSED((void)record_all("one", {zeros({1})}, wrt(x, rule, saved_result[1])),
                "saves result 1, but has 1");
}

TEST_CASE("a result that aliases an input or another result is copied") {
  const Variable x = leaf({1, 2});
  const Variable h = x * 1;
  const Variables y =
      record_all("twice", {h, h}, wrt(h, [](const Variables& g) { return g[0] + g[1]; }));
  y[0] *= 3;
  CHECK(numbers(h + y[1]) == Numbers{2, 4});
  CHECK(slope(h + y[0] + y[1], x) == Numbers{5, 5});
}

TEST_CASE("a once-differentiable rule refuses create_graph") {
  const Variable x = leaf({1, 2});
  const Variable y =
      record("opaque", 2 * x.detach(), wrt(x, [](V g) { return 2 * g; }).once_differentiable());
  CHECK_REFUSED(derivative(y, x), "opaque is once-differentiable");
  CHECK(slope(y, x) == Numbers{2, 2});
}

TEST_CASE("a rule may run backward itself") {
  const auto rule = [](V g, V saved) {
    const EnableGrad recording;
    const Variable inner = saved.detach().requires_grad_();
    return grad(cube(inner), {inner}, {.grad_outputs = {g}})[0];
  };
  const Variable x = leaf({1, 2});
  CHECK(slope(2 * record("nested", cube(x.detach()), wrt(x, rule, x)), x) == Numbers{6, 24});
}

TEST_CASE("a faulty rule is named") {
  const Variable x = leaf({1, 2});
  const auto run = [&](const auto& derivative) {
    (record("faulty", x.detach() + 1, derivative) * 2).sum().backward();
  };
  CHECK_REFUSED(run(wrt(x, [](V g) { return g[0]; })), "faulty gave a gradient of shape");
  CHECK_REFUSED(run(wrt(x, [](V g) { return g.to(DType::int32); })), "faulty gave a gradient that");
  CHECK_REFUSED(run(wrt(x, [](V g) { return g *= 2; })), "faulty changed its gradient in place");
  CHECK_REFUSED(run(wrt_all({x, x}, [](V g) { return g; })), "1 gradients for 2 inputs");
  CHECK_REFUSED(run(wrt_all({x}, [](V g) { return Variables{g, g}; })), "2 gradients for 1 inputs");
  CHECK_REFUSED((void)record("faulty", {}, wrt(x, [](V g) { return g; })), "undefined");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a sparse gradient is made dense unless the rule takes it") {
  const Variable x = leaf({1, 2, 3, 4});
  const Variable w = leaf({1, 2, 3, 4});
  const auto pass = [](V g) { return g; };
  const Variable y =
      record("both", x.detach() + w.detach(), wrt(w, pass), wrt(x, pass).takes_sparse());
  giving(y, sparse_vector({2}, {5})).backward();
  CHECK(x.grad().is_sparse());
  CHECK_FALSE(w.grad().is_sparse());
  CHECK(numbers(x.grad()) == Numbers{0, 0, 5, 0});
  CHECK(numbers(w.grad()) == Numbers{0, 0, 5, 0});
}

TEST_CASE("any mix of dense, sparse and zero-filled gradients adds up, in any order") {
  const Shape shape{2, 2};
  const auto entries = [&](const std::vector<std::int64_t>& at, std::int64_t sparse_dim, V stored) {
    return sparse_coo(from_values(at).reshape({sparse_dim, -1}), stored, shape);
  };
  const Variables kinds{constant({1, 2, 4, 8}).reshape(shape),
                        constant({16}).expand(shape),
                        entries({1, 1}, 1, constant({32, 64, 128, 256}).reshape(shape)),
                        entries({1, 0, 0, 1}, 2, constant({512, 1024})),
                        sparse_zeros(shape, {.sparse_dim = 1, .dtype = DType::float64}),
                        sparse_zeros(shape, {.sparse_dim = 2, .dtype = DType::float32})};
  const std::size_t count = kinds.size();
  for (std::size_t code = 0; code < count * count * count; ++code) {
    const Variables terms{kinds[code % count], kinds[code / count % count],
                          kinds[code / count / count]};
    const Numbers total = numbers(to_dense(terms[0]) + to_dense(terms[1]) + to_dense(terms[2]));
    // The terms meet in one pass, in the leaf over three, or in both.
    for (const std::ptrdiff_t first_pass : {3, 2, 1}) {
      for (const bool create_graph : {false, true}) {
        CAPTURE(code);
        const Variable x = leaf({0, 0, 0, 0}, shape);
        Variables outputs;
        for (V term : terms) outputs.push_back(giving(x, term));
        backward({outputs.begin(), outputs.begin() + first_pass}, {},
                 {.create_graph = create_graph});
        std::for_each(outputs.begin() + first_pass, outputs.end(),
                      [&](V output) { output.backward({.create_graph = create_graph}); });
        CHECK(numbers(x.grad()) == total);
        CHECK(x.grad().dtype() == DType::float64);
        CHECK(x.grad().is_sparse() == std::ranges::all_of(terms, &Variable::is_sparse));
      }
    }
  }
}

TEST_CASE("a sparse leaf's gradient has its pattern, also after that has changed") {
  const Variable s = sparse_vector({3, 1, 3}, {1, 2, 3}).requires_grad_();
  const Variable weights = constant({1, 2, 3, 4});
  s.register_hook([](V g) { return 2 * to_dense(g); });
  (to_dense(s) * weights).sum().backward();
  CHECK(s.grad().nnz() == 2);
  CHECK(numbers(s.grad()) == Numbers{0, 4, 0, 8});
  {
    const NoGrad no_grad;
    s += sparse_vector({0}, {1});
  }
  (to_dense(s) * weights).sum().backward();
  CHECK(numbers(s.grad()) == Numbers{2, 8, 0, 16});
}

TEST_CASE("second derivatives pass through a sparse Variable with repeated indices") {
  const Variable stored = leaf({1, 2, 3});
  const Variable s = sparse_coo(from_values<std::int64_t>({3, 1, 3}, {1, 3}), stored, {4});
  const Variable first = derivative(cube(to_dense(s)), stored);
  CHECK(numbers(first) == Numbers{48, 12, 48});
  CHECK(slope(first, stored) == Numbers{48, 12, 48});
  CHECK(slope(first[0], stored) == Numbers{24, 0, 24});
}

}  // namespace
}  // namespace ember::test
