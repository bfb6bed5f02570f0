// What the conformance cases are too small for or cannot say: long inputs, chance and raw memory.

#include <cmath>
#include <memory>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

bool same(const Variable& a, const Variable& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && all(a == b).item<bool>();
}

double largest_gap(const Variable& a, const Variable& b) { return max(abs(a - b)).item<double>(); }

TEST_CASE("add_n equals adding one by one, in any layout and for any count") {
  const Variables terms{randn({70, 3, 130}),
                        randn({130, 3, 70}).permute({2, 1, 0}),
                        randn({3, 1}),
                        randint(0, 9, {130}),
                        randn({70, 1, 260}).slice(2, 0, 260, 2),
                        randn({}),
                        randn({70, 3, 130}, {.dtype = DType::float16}),
                        randn({130, 1, 70}).transpose(0, 2)};
  Variable total = terms[0];
  for (auto end = terms.begin() + 2; end <= terms.end() - 1; ++end) {
    total = total + end[-1];
    CHECK(same(add_n({terms.begin(), end}), total));
  }
  total = total + terms.back();
  CHECK(same(add_n(terms, {.out = empty({3, 130, 70}).permute({2, 0, 1})}), total));
  Variables many = terms;
  Variable longer = total;
  for (std::size_t i = 0; i < 2 * terms.size(); ++i) {
    many.push_back(terms[i % terms.size()]);
    longer = longer + many.back();
    CHECK(same(add_n(many), longer));
  }
  CHECK(same(add_n(terms, {.out = terms[1]}), total));
  CHECK(add_n(Variables(256, full({}, true))).item<bool>());
  CHECK(std::signbit(add_n({full({}, -0.0)}).item<float>()));
  CHECK_REFUSED(add_n({}), "at least one");
  CHECK_REFUSED(add_n({ones({2}), Variable()}), "add_n");
  CHECK_REFUSED(add_n({ones({2}), ones({3})}), "add_n");
}

TEST_CASE("cumsum and its gradient are right at any length, with the same bits on any threads") {
  const RestoreSettings restore;
  for (const Shape& shape : {Shape{1, 300001, 1}, {2, 50000, 3}, {2, 150, 1100}, {20, 70, 5}}) {
    const Variable x = randint(0, 9, shape, {.dtype = DType::float32, .requires_grad = true});
    const Variable y = cumsum(x, 1);
    CHECK(same(y.slice(1, 1) - y.slice(1, 0, -1), x.slice(1, 1)));
    CHECK(same(y.select(1, 0), x.select(1, 0)));
    y.backward(x.detach());
    CHECK(same(x.grad(), sum(x, 1, {.keepdim = true}) - y + x));

    const Variable noise = randn(shape, {.dtype = DType::float64});
    set_num_threads(1);
    const Variable alone = cumsum(noise, 1);
    set_num_threads(3);
    CHECK(same(cumsum(noise, 1), alone));
  }
  CHECK(cumsum(full({1 << 22}, 0.1), 0)[-1].item<float>() == 0.1F * (1 << 22));
}

TEST_CASE("long lines sort stably, and topk is their start") {
  for (const DType dtype : {DType::int32, DType::bfloat16, DType::float32, DType::float64}) {
    const Variable x = round(randn({40000, 2}) * 300).to(dtype);
    for (const bool descending : {false, true}) {
      const auto [values, indices] = sort(x, 0, {.descending = descending});
      CHECK(same(gather(x, 0, indices), values));
      const Variable rise = (values.slice(0, 1) - values.slice(0, 0, -1)) * (descending ? -1 : 1);
      CHECK(all(where(rise == 0, indices.slice(0, 1) > indices.slice(0, 0, -1), rise > 0))
                .item<bool>());
      for (const int k : {1, 50, 9000})
        CHECK(same(topk(x, k, 0, {.largest = descending}).indices, indices.narrow(0, 0, k)));
    }
  }
  CHECK(numbers(topk(arange(5000), 2).indices) == Numbers{4999, 4998});
  CHECK_REFUSED(topk(ones({3}), 4), "k is 4");
}

TEST_CASE("every bit of a key counts in a long sort") {
  for (int shift = 0; shift <= 54; shift += 6) {
    const Variable order = randperm(500);
    const Variable keys = (order - 250) * (std::int64_t{1} << shift);
    CHECK(same(order[sort(keys, 0).indices], arange(500)));
  }
}

TEST_CASE("values and indices are written to their outs") {
  const Variable x = from_values<std::int64_t>({3, 1, 2, 4, 6, 5}, {2, 3});
  const Variable both = full({2, 3}, -1);
  max(x, 1, {.out = {both.select(1, 0), both.select(1, 2)}});
  CHECK(numbers(both) == Numbers{3, -1, 0, 6, -1, 1});
  CHECK(numbers(sort(x, 1, {.out = {.values = x}}).indices) == Numbers{1, 2, 0, 0, 2, 1});
  CHECK(numbers(x) == Numbers{1, 2, 3, 4, 5, 6});
  CHECK_REFUSED(sort(x, 1, {.out = {both, both}}), "same elements");
  CHECK_REFUSED(min(x, 0, {.out = {.indices = both}}), "out has shape");
}

TEST_CASE("softmax over long columns equals softmax over rows") {
  const RestoreSettings restore;
  const Variable x = randn({2, 301, 1030}) * 5;
  x.select(2, 3) += 1e6;
  x.select(1, 9) = -INFINITY;
  x.requires_grad_();
  const Variable g = randn(x.shape());
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const bool logarithm : {false, true}) {
      const auto along = [&](const Variable& input, int dim) {
        return logarithm ? log_softmax(input, dim) : softmax(input, dim);
      };
      const Variable columns = along(x, 1);
      const Variable rows = along(x.transpose(1, 2), 2).transpose(1, 2);
      CHECK(largest_gap(clamp(columns, -1e3), clamp(rows, -1e3)) < 1e-5);
      x.set_grad({});
      backward({columns, rows}, {g, -g});
      CHECK(largest_gap(x.grad(), zeros({})) < 1e-4);
    }
  }
  CHECK(largest_gap(softmax(full({1, 64}, 0.3).expand({20000, 64}), 0), full({}, 5e-5)) < 1e-10);
}

TEST_CASE("the recorded gradient of a product with a zero takes linear memory") {
  const Variable x = ones({5001});
  x[7] = 0;
  x.requires_grad_();
  reset_peak_memory();
  const std::int64_t before = memory_stats().bytes_in_use;
  prod(x).backward({.create_graph = true});
  CHECK(memory_stats().peak_bytes_in_use - before < 64 * x.numel());
  CHECK(same(x.grad(), 1 - x));
  x.set_grad({});
}

TEST_CASE("bernoulli and multinomial draw by their probabilities") {
  Generator generator(5);
  const Variable p = from_values<float>({0, 0.1F, 0.3F, 0, 0.6F, 0});
  const Variable rows = p.expand({20000, 6});
  const auto share = [](const Variable& drawn) {
    return one_hot(drawn, 6).to(DType::float32).mean(0);
  };
  CHECK(largest_gap(bernoulli(rows, {&generator}).mean(0), p) < 0.015);
  CHECK(same(bernoulli(ones({999}, {DType::bfloat16})), ones({999}, {DType::bfloat16})));

  const Variable repeated = share(multinomial(p * 7, 20000, {true, &generator}));
  CHECK(largest_gap(repeated, p) < 0.015);
  CHECK(same(repeated == 0, p == 0));
  const Variable distinct = multinomial(rows, 3, {.generator = &generator});
  CHECK(largest_gap(share(distinct.select(1, 0)), p) < 0.015);
  CHECK(same(sort(distinct).values, ints({1, 2, 4}).expand({20000, 3})));

  Generator first(1);
  Generator second(1);
  CHECK(same(multinomial(rows, 2, {true, &first}), multinomial(rows, 2, {true, &second})));
  CHECK_REFUSED(multinomial(p, 4), "one has 3");
  CHECK_REFUSED(multinomial(p * 0, 1, {.replacement = true}), "one has 0");
  CHECK_REFUSED(multinomial(p - 1, 1), "one is -1");
  CHECK_REFUSED(multinomial(p / p, 1), "nan");
  CHECK_REFUSED(bernoulli(p + 1), "from 0 to 1");
  CHECK_REFUSED(bernoulli(p / p), "nan");
}

TEST_CASE("eye and randint_like") {
  CHECK(numbers(eye(2)) == Numbers{1, 0, 0, 1});
  CHECK(numbers(eye(3, 2, {.dtype = DType::boolean})) == Numbers{1, 0, 0, 1, 0, 0});
  CHECK(eye(2, 0).shape() == Shape{2, 0});
  CHECK_REFUSED(eye(-1), "eye");
  CHECK(same(randint_like(zeros({2, 3}), 4, 5), full({2, 3}, 4.0)));
}

TEST_CASE("a blob is borrowed, kept alive by its owner, and never reused") {
  auto owner = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4, 5, 6});
  const std::weak_ptr watcher = owner;
  float* const data = owner->data();
  CHECK(numbers(-from_blob(data, {6}) * 2) == Numbers{-2, -4, -6, -8, -10, -12});
  Variable column =
      from_blob(data, {3, 2}, {.strides = Strides{1, 3}, .owner = std::move(owner)})[1];
  column += 10;
  CHECK(*watcher.lock() == std::vector<float>{1, 12, 3, 4, 15, 6});

  const Variable repeated =
      from_blob(data, {2, 3}, {.strides = Strides{0, 1}, .requires_grad = true});
  (repeated[0] * repeated[1] * 2).sum().backward();
  CHECK(numbers(repeated.grad()) == Numbers{2, 24, 6, 2, 24, 6});
  CHECK_REFUSED(repeated.detach() += 1, "several elements");

  CHECK(from_blob(nullptr, DType::int32, {0, 3}).numel() == 0);
  CHECK_REFUSED(from_blob(nullptr, DType::int32, {3}), "null");
  CHECK_REFUSED(from_blob(reinterpret_cast<char*>(data) + 1, DType::float32, {1}), "aligned");
  CHECK_REFUSED(from_blob(data, {-1}), "negative");
  CHECK_REFUSED(from_blob(data, {2}, {.strides = Strides{-1}}), "0 or more");
  CHECK_REFUSED(from_blob(data, {2}, {.strides = Strides{1, 1}}), "for each extent");
  CHECK_REFUSED(from_blob(data, {2}, {.strides = Strides{INT64_MAX / 4}}), "more bytes");
  CHECK_REFUSED(from_blob(data, {2, 3}, {.strides = Strides{1, 1}}), "overlap");
  column = Variable();
  CHECK(watcher.expired());
}

TEST_CASE("an accessor follows strides, and counts as a write only if it can write") {
  const Variable x = arange(6.0).reshape({2, 3});
  const Variable w = ones({2, 3}, {.requires_grad = true});
  const Variable loss = sum(w * x);
  const auto reader = x.t().accessor<const float, 2>();
  CHECK(reader[2][1] == 5);
  CHECK((reader.size(0) == 3 && reader.stride(-1) == 3));
  CHECK_REFUSED((x.accessor<float, 1>()), "1 dimensions");
  CHECK_REFUSED((x.accessor<double, 2>()), "float64");
  CHECK_REFUSED((w.accessor<const float, 2>()), "being recorded");
  CHECK_REFUSED((x.expand({2, 2, 3}).accessor<float, 3>()), "several elements");
  loss.backward({.retain_graph = true});
  x.select(1, 1).accessor<float, 1>()[1] = 9;
  CHECK(numbers(x) == Numbers{0, 1, 2, 3, 9, 5});
  CHECK_THROWS_AS(loss.backward(), Error);
}

}  // namespace
}  // namespace ember::test
