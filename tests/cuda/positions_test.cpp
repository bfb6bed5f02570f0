// Sorting, running sums, gather and scatter, at sizes on both sides of each change of method.

#include <limits>

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("sort and topk agree with the CPU, ties and NaN included") {
  manual_seed(1);
  for (const Shape& shape : {Shape{300, 5}, Shape{5, 100}, Shape{2, 2048}, Shape{3, 2049}}) {
    for (const DType dtype : {DType::int64, DType::float16, DType::float32, DType::float64}) {
      CAPTURE(shape);
      CAPTURE(dtype);
      Variable input = randint(-50, 50, shape).to(dtype);
      if (is_floating(dtype))
        input = where(input == 3, std::numeric_limits<double>::quiet_NaN(), input * 0.37);
      const auto sorted = [](const Variables& x) {
        const auto [values, indices] = sort(x[0]);
        const auto [top, places] = topk(x[0].transpose(0, 1), 4, 0);
        return Variables{values, indices, top, places};
      };
      check_against_cpu(sorted, {input});
    }
  }
}

TEST_CASE("running sums agree with the CPU along any dimension") {
  manual_seed(2);
  for (const Shape& shape : {Shape{700, 3, 1}, Shape{9, 50, 1}, Shape{2, 5001, 1},
                             Shape{2, 1100, 3}, Shape{1, 2, 70'000}}) {
    for (const DType dtype : {DType::int64, DType::float32}) {
      CAPTURE(shape);
      check_against_cpu([](const Variables& x) { return Variables{cumsum(x[0], 1)}; },
                        {whole_numbers(shape, dtype)});
    }
  }
}

TEST_CASE("nonzero and unique agree with the CPU") {
  manual_seed(3);
  const auto found = [](const Variables& x) {
    const auto [values, inverse, counts] = unique_all(x[0]);
    return Variables{nonzero(x[0]), values, inverse, counts};
  };
  check_against_cpu(found, {whole_numbers({7, 3001}, DType::int32)});
}

TEST_CASE("gather and scatter agree with the CPU where many values meet") {
  manual_seed(4);
  for (const std::int64_t length : {128, 129, 3000}) {
    for (const DType dtype : {DType::uint8, DType::int64, DType::float16, DType::float32}) {
      CAPTURE(length);
      CAPTURE(dtype);
      const Variables inputs{whole_numbers({3, 20, 5}, dtype), randint(0, 19, {2, length, 4}),
                             whole_numbers({2, length, 4}, dtype)};
      check_against_cpu([](const Variables& x) { return Variables{gather(x[0], 1, x[1])}; },
                        inputs);
      check_against_cpu([](const Variables& x) { return Variables{scatter(x[0], 1, x[1], x[2])}; },
                        inputs);
      check_against_cpu(
          [](const Variables& x) { return Variables{scatter_add(x[0], 1, x[1], x[2])}; }, inputs);
    }
  }
}

TEST_CASE("multinomial draws what the CPU draws") {
  const auto drawn = [](const Variables& x) {
    manual_seed(5);
    return Variables{multinomial(x[0].detach(), 700, {.replacement = true})};
  };
  check_against_cpu(drawn, {abs(whole_numbers({3, 2500}))});
}
