// What packed arithmetic promises: the same bits everywhere, one rounding, and no hidden memory.

#include <bit>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/multipliers.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

struct Call {
  const char* text;
  Variable (*run)(const Variable& x, const Variable& y);
};

#define CALL(...)                                                                         \
  Call {                                                                                  \
    #__VA_ARGS__,                                                                         \
        [](const Variable& x, [[maybe_unused]] const Variable& y) { return __VA_ARGS__; } \
  }

/// Signs of zero count, and all NaNs are one.
std::vector<std::uint64_t> bits_of(const Variable& x) {
  std::vector<std::uint64_t> bits;
  for (const double value : numbers(x))
    bits.push_back(std::isnan(value) ? ~0ULL : std::bit_cast<std::uint64_t>(value));
  return bits;
}

Variable awkward_numbers(DType dtype) {
  return from_values<double>({0.0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, -7.3, 1e-40, -1e-310, 6e-8,
                              8388607.5, -65504, 3e38, 1e300, INFINITY, -INFINITY, NAN})
      .to(dtype);
}

TEST_CASE("exact operations give the same bits on every target, at every position and stride") {
  const RestoreSettings restore;
  // clang-format off
  const Call calls[] = {
      CALL(x + y), CALL(x - y), CALL(x * y), CALL(x / y), CALL(x % y), CALL(fmod(x, y)),
      CALL(floor_divide(x, y)), CALL(div(x, y, {.rounding_mode = Rounding::trunc})),
      CALL(add(x, y, {.alpha = 0.3})), CALL(add_n({x, y, x, y, y})), CALL(lerp(x, y, 0.3)),
      CALL(maximum(x, y)), CALL(minimum(x, y)), CALL(clamp(x, -1, 0)), CALL(where(x < y, x, y)),
      CALL(-x), CALL(abs(x)), CALL(sign(x)), CALL(square(x)), CALL(reciprocal(x)), CALL(sqrt(x)),
      CALL(rsqrt(x)), CALL(floor(x)), CALL(ceil(x)), CALL(round(x)), CALL(trunc(x)), CALL(relu(x))};
  // clang-format on
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Variable row = awkward_numbers(dtype);
    const Variable column = row.unsqueeze(1);
    const Shape square{row.numel(), row.numel()};
    const Variable a = column.expand(square).flatten();
    const Variable b = row.expand(square).flatten();
    for (const Call& call : calls) {
      set_simd_target(SimdTarget::scalar);
      const Variable expected = call.run(a, b);
      const auto bits = bits_of(expected);
      for (const SimdTarget target : supported_simd_targets()) {
        INFO(std::string(call.text), " in ", dtype, " on ", to_string(target));
        set_simd_target(target);
        CHECK(bits_of(call.run(a, b)) == bits);
        CHECK(bits_of(call.run(column, row).expand(square)) == bits);
        CHECK(bits_of(call.run(a.view(square).t(), b.view(square).t().clone()).t()) == bits);
        CHECK(bits_of(call.run(stack({a, a}, 1).select(1, 1), b)) == bits);
        for (const int start : {1, 6, 15})
          CHECK(bits_of(call.run(a.slice(0, start), b.slice(0, start))) ==
                bits_of(expected.slice(0, start)));
      }
    }
  }
}

TEST_CASE("a / a is exactly 1, a negative base keeps its sign, and 0.1 fits into 1 nine times") {
  const RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      const Variable a = linspace(-9, 9, 4099).exp().to(dtype);
      CHECK(all(a / a == 1).item<bool>());
      CHECK(all(a[5] / a[5].item<double>() == 1).item<bool>());
      CHECK(numbers(pow(full({}, -2, {dtype}), arange(-1, 4))) == Numbers{-0.5, 1, -2, 4, -8});
    }
    CHECK(floor_divide(ones({}), 0.1).item<float>() == 9);
  }
}

TEST_CASE("a norm of equal numbers is exactly 0, however far they are from it") {
  const RestoreSettings restore;
  const auto norms_of = [](const Variable& x) {
    const std::int64_t n = x.numel();
    const auto by_batch = [](const Variable& v) {
      return batch_norm(v, {}, {}, {.training = true});
    };
    return std::vector{layer_norm(x, {n}),
                       group_norm(x.view({1, 4, -1}), 1),
                       group_norm(x.view({1, n}), 1),
                       by_batch(x.view({1, 1, n})),
                       by_batch(x.view({4, 1, -1})),
                       by_batch(x.view({-1, 1, 4})),
                       by_batch(x.view({n, 1})),
                       by_batch(x.view({n, 1}).expand({n, 19})),
                       by_batch(x.view({-1, 1, 4}).expand({n / 4, 19, 4}))};
  };
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
      for (const auto& constant :
           {std::pair{1000, 1000000.3}, {256, 777.7}, {100'004, -0.1}, {1000, 1e37}}) {
        int form = 0;
        for (const Variable& y : norms_of(full({constant.first}, constant.second, {dtype}))) {
          INFO(constant.second, " in ", dtype, " on ", to_string(target), ", form ", form);
          CHECK(amax(abs(y)).item<double>() == 0);
          ++form;
        }
      }
    }
  }
}

TEST_CASE("a 16-bit result is the float32 result, rounded once") {
  // clang-format off
  const Call calls[] = {
      CALL(x * y), CALL(x / y), CALL(x * 0.1), CALL(add(x, y, {.alpha = 0.3})), CALL(lerp(x, y, 0.3)),
      CALL(add_n({x, y, x, y, y, x})), CALL(exp(x)), CALL(gelu(x)), CALL(pow(abs(x), y)),
      CALL(sum(x)), CALL(sum(x, 0)), CALL(mean(x, 1)), CALL(logsumexp(x, 1)), CALL(cumsum(x, 1)),
      CALL(softmax(x, 0)), CALL(log_softmax(x, 1)), CALL(normalize(x)), CALL(cosine_similarity(x, y)),
      CALL(matmul(x, y.t())), CALL(linear(x, y, y.select(1, 0))),
      CALL(embedding_bag(arange(400).view({4, 100}) % 37, x)),
      CALL(embedding_bag(arange(37), x, ints({0, 30}),
                         {.mode = BagMode::sum, .per_sample_weights = y.select(1, 0)}))};
  // clang-format on
  Generator generator(3);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Variable a = randn({37, 301}, {&generator, dtype});
    const Variable b = randn({37, 301}, {&generator, dtype});
    on_each_multiplier(dtype, [&] {
      for (const Call& call : calls) {
        INFO(std::string(call.text), " in ", dtype);
        const Variable narrow = call.run(a, b);
        const Variable wide = call.run(a.to(DType::float32), b.to(DType::float32));
        CHECK(narrow.dtype() == dtype);
        CHECK(all(narrow == wide.to(dtype)).item<bool>());
      }
    });
  }
}

TEST_CASE("broadcast arithmetic and logsumexp allocate next to nothing beyond their result") {
  const Variable a = rand({32, 6, 10, 12, 14, 3});
  const Variable b = rand({32, 1, 10, 1, 14, 1}, {.dtype = DType::float16});
  const auto extra_bytes = [&](const Call& call) {
    const std::int64_t before = memory_stats().bytes_in_use;
    reset_peak_memory();
    const Variable result = call.run(a, b);
    return memory_stats().peak_bytes_in_use - before - result.numel() * size_of(result.dtype());
  };
  for (const Call& call :
       {CALL(x * y), CALL(pow(y, x)), CALL(x.transpose(0, 5) / y.transpose(0, 5)),
        CALL(add_n({x, y, y, x, y, x}))}) {
    CHECK_MESSAGE(extra_bytes(call) < 64, std::string(call.text));
  }
  // Threads that share a line each keep a block of partial results.
  for (const Call& call : {CALL(logsumexp(x)), CALL(logsumexp(x, 0)), CALL(logsumexp(x, -1)),
                           CALL(logsumexp(x, {1, 3})), CALL(logsumexp(y.expand(x.shape()), 2))}) {
    CHECK_MESSAGE(extra_bytes(call) < a.numel() / 4, std::string(call.text));
  }
}

// It needs 5 GB of memory: build/tests/test_ops --no-skip --test-suite=huge
TEST_CASE("more than 2^31 elements add and sum" * doctest::test_suite("huge") * doctest::skip()) {
  const std::int64_t count = (std::int64_t{1} << 31) + 1026;
  const Variable x = ones({count}, {DType::uint8});
  x[-1] = 5;
  const Variable y = x + x;
  CHECK(sum(y).item<std::int64_t>() == 2 * count + 8);
  CHECK(argmax(y).item<std::int64_t>() == count - 1);
  const Variable halves = y.view({2, -1});
  add_n({halves, x.view({2, -1}), ints({0, 1}).to(DType::uint8).unsqueeze(1)}, {.out = halves});
  CHECK(sum(halves, 1).to_vector<std::int64_t>() == std::vector{count / 2 * 3, count * 2 + 12});
  const auto total = sum(full({1}, 0.1).expand({count})).item<double>();
  CHECK(std::abs(total / (0.1 * static_cast<double>(count)) - 1) < 1e-5);
}

}  // namespace
}  // namespace ember::test
