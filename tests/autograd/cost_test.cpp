// A gradient costs what was read or written, and not the whole of what that was part of.

#include "tests/support/costs.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

constexpr std::int64_t row_width = 64;

/// `run(steps)` may allocate little more than ten times as much for ten times the steps.
void check_linear(FunctionRef<void(std::int64_t)> run) {
  const std::int64_t few = bytes_allocated_by([&] { run(100); });
  CHECK(bytes_allocated_by([&] { run(1000); }) < 15 * few);
}

TEST_CASE("a recurrence over views has a linear backward") {
  using Read = Variable (*)(V, std::int64_t);
  const Read reads[] = {
      [](V x, std::int64_t t) { return x[t]; },
      [](V x, std::int64_t t) { return x.t().select(1, t); },
      [](V x, std::int64_t t) { return x.flatten().narrow(0, t * row_width, row_width); },
      [](V x, std::int64_t t) { return x.slice(0, t)[0]; },
      [](V x, std::int64_t t) { return x.expand({2, -1, -1}).select(1, t).mean(0); },
      [](V x, std::int64_t t) {
        const Variable halves = x.view({-1, 2, row_width / 2}).permute({1, 0, 2});
        return cat({halves[0][t], halves[1][t]});
      },
      [](V x, std::int64_t t) { return x[ints({t})].squeeze(0); },
      [](V x, std::int64_t t) { return embedding(ints({t}), x).squeeze(0); },
      [](V x, std::int64_t t) {
        return gather(x, 0, ints({t}).expand({1, row_width})).squeeze(0);
      }};
  for (const Read read : reads) {
    check_linear([&](std::int64_t steps) {
      const Variable x = ones({steps, row_width}, doubles).requires_grad_();
      Variable total = zeros({row_width}, doubles);
      for (std::int64_t t = 0; t < steps; ++t) total = total + read(x, t) * t;
      total.sum().backward();
      REQUIRE(!x.grad().is_sparse());
      CHECK(all(x.grad() == arange(steps).unsqueeze(1)).item<bool>());
    });
  }
}

TEST_CASE("so has its second derivative") {
  check_linear([](std::int64_t steps) {
    const Variable x = ones({steps, row_width}, doubles).requires_grad_();
    Variable total = zeros({row_width}, doubles);
    for (std::int64_t t = 0; t < steps; ++t) total = total + x[t].square();
    CHECK(all(derivative(derivative(total, x), x) == 2).item<bool>());
  });
}

TEST_CASE("writes through views and indices cost what they write") {
  for (const int layout : {0, 1, 2}) {
    for (const bool by_index : {false, true}) {
      check_linear([&](std::int64_t steps) {
        const Variable start = ones({row_width}, doubles).requires_grad_();
        const Variable memory = layout == 0 ? zeros({steps, row_width}, doubles)
                                : layout == 1
                                    ? zeros({row_width, steps}, doubles).t().detach()
                                    : zeros({2, steps * row_width}, doubles)[1].view({steps, -1});
        memory[0] = start;
        for (std::int64_t t = 1; t < steps; ++t) {
          if (by_index) {
            memory[ints({t})] = memory[ints({t - 1})] + start;
          } else {
            memory[t] = memory[t - 1];
            memory[t] += start;
          }
        }
        memory.sum().backward();
        CHECK(all(start.grad() == steps * (steps + 1) / 2).item<bool>());
      });
    }
  }
}

TEST_CASE("a recorded assignment to rows copies no table, and the last of repeated rows stays") {
  const Variable table = ones({10'000, 8}, doubles).requires_grad_();
  const Variable memory = table * 1;
  const Variable rows = ones({3, 8}, doubles).requires_grad_();
  CHECK(bytes_allocated_by([&] { memory[ints({7, 9, 7})] = rows; }) < 1000);
  const Variable upstream = full({10'000, 8}, 2, doubles);
  memory.backward(upstream);
  CHECK(numbers(rows.grad().select(1, 0)) == Numbers{0, 2, 2});
  CHECK(numbers(table.grad().select(1, 0).slice(0, 6, 10)) == Numbers{2, 0, 2, 0});
  CHECK(all(upstream == 2).item<bool>());
}

TEST_CASE("many backward passes through views of one leaf are linear") {
  check_linear([](std::int64_t steps) {
    const Variable x = ones({steps, row_width}, doubles).requires_grad_();
    for (std::int64_t t = 0; t < steps; ++t) (x[t] + x[0] * 0).sum().backward();
    for (std::int64_t t = 0; t < steps; ++t) embedding(ints({t}), x).sum().backward();
    CHECK(all(x.grad() == 2).item<bool>());
  });
}

TEST_CASE("sparse gradients accumulate in linear time, in one pass or in many") {
  for (const bool in_one_pass : {false, true}) {
    check_linear([&](std::int64_t steps) {
      const Variable table = ones({1}, doubles).expand({100'000, 8}).detach().requires_grad_();
      Variable total = zeros({}, doubles);
      for (std::int64_t t = 0; t < steps; ++t) {
        const Variable loss = embedding(arange(8) * 1000 + t, table, {.sparse = true}).sum();
        if (in_one_pass) total = total + loss;
        if (!in_one_pass) loss.backward();
      }
      if (in_one_pass) total.backward();
      CHECK(table.grad().nnz() == 8 * steps);
      CHECK(table.grad().is_coalesced());
      CHECK(all(values(table.grad()) == 1).item<bool>());
    });
  }
}

TEST_CASE(
    "reading a sparse gradient between passes changes no bit, and later passes not what was read") {
  const auto accumulated = [](bool reads) {
    manual_seed(1);
    const Variable table = zeros({50, 4}).requires_grad_();
    for (int pass = 0; pass < 30; ++pass) {
      const std::int64_t count = pass == 0 ? 200 : pass % 4;
      const Variable before = reads && pass > 0 ? table.grad() : Variable();
      const Numbers seen = before.defined() ? numbers(before) : Numbers();
      const Variable upstream = randn({count, 4});
      embedding(randint(0, 50, {count}), table, {.sparse = true}).backward(upstream);
      upstream.zero_();
      if (!before.defined()) continue;
      CHECK(numbers(before) == seen);
      if (count > 0) before *= 0;
    }
    return numbers(table.grad());
  };
  CHECK(accumulated(true) == accumulated(false));
}

TEST_CASE("a view's hook and retained gradient see the zeros around a smaller view") {
  const Variable x = leaf({1, 2, 3, 4, 5, 6}, {2, 3});
  const Variable columns = x.t();
  const Variable row = x[1];
  columns.retain_grad();
  row.register_hook([](V g) { return g + 1; });
  (columns[2].sum() + row[0] * 10).backward();
  CHECK(numbers(columns.grad()) == Numbers{0, 0, 0, 0, 1, 1});
  CHECK(numbers(x.grad()) == Numbers{0, 0, 1, 11, 1, 2});
}

TEST_CASE("a slice that wraps around the rows of a permuted view still finds its elements") {
  const Variable x = leaf({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {2, 6});
  const Variable even = x.slice(1, 0, 6, 2).view({6});
  CHECK(slope(even.slice(0, 2, 5) * constant({1, 2, 3}), x) ==
        Numbers{0, 0, 0, 0, 1, 0, 2, 0, 3, 0, 0, 0});
}

}  // namespace
}  // namespace ember::test
