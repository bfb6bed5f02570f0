// The results of what runs on cuBLAS and cuDNN.

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("products of any layout and dtype agree with the CPU") {
  manual_seed(1);
  const std::vector<Computation> products{
      [](const Variables& x) { return Variables{matmul(x[0], x[1])}; },
      [](const Variables& x) {
        return Variables{matmul(x[1].transpose(2, 3), x[0].transpose(2, 3))};
      },
      [](const Variables& x) { return Variables{matmul(x[0].transpose(0, 2), x[1][0][0])}; },
      [](const Variables& x) { return Variables{matmul(x[0][0][0], x[1])}; },
      [](const Variables& x) {
        return Variables{matmul(x[0].transpose(1, 2), x[1][0][0].select(1, 1))};
      },
      [](const Variables& x) {
        return Variables{linear(x[0], x[0][1][2], x[1][0][0][0].narrow(0, 1, 9))};
      },
      [](const Variables& x) {
        const Variable out = empty({2, 3, 11, 9}, {x[0].dtype(), x[0].device()});
        return Variables{matmul(x[0].detach(), x[1].detach(), {out.transpose(2, 3)})};
      }};
  for (const DType dtype :
       {DType::uint8, DType::int32, DType::float16, DType::float32, DType::float64}) {
    for (const Computation& product : products) {
      CAPTURE(dtype);
      CAPTURE(&product - products.data());
      check_against_cpu(product,
                        {whole_numbers({2, 3, 9, 7}, dtype), whole_numbers({2, 3, 7, 11}, dtype)});
    }
  }
}

TEST_CASE("convolutions with uneven padding, a huge stride or unused input agree with the CPU") {
  manual_seed(2);
  const std::vector<Computation> convolutions{
      [](const Variables& x) {
        return Variables{conv2d(x[0], x[1], x[2], {.padding = Padding::same, .groups = 2})};
      },
      [](const Variables& x) {
        return Variables{
            conv2d(x[0], x[1], x[2], {.stride = {std::int64_t{1} << 40, 1}, .groups = 2})};
      },
      [](const Variables& x) {
        return Variables{
            conv_transpose2d(x[0], x[1], x[2],
                             {.padding = {0, 3}, .output_padding = 2, .groups = 2, .dilation = 3})};
      }};
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    for (const Computation& convolution : convolutions) {
      CAPTURE(dtype);
      CAPTURE(&convolution - convolutions.data());
      // Fast algorithms round even whole numbers.
      const CloseOptions close{.rtol = dtype == DType::bfloat16 ? 1e-2 : 1e-5, .atol = 1e-3};
      check_against_cpu(convolution,
                        {whole_numbers({2, 4, 6, 7}, dtype), whole_numbers({4, 2, 2, 4}, dtype),
                         whole_numbers({4}, dtype)},
                        close);
    }
  }
}

TEST_CASE("batch norm agrees with the CPU, on cuDNN and beyond its largest batch") {
  manual_seed(3);
  for (const Shape& shape : {Shape{6, 3, 5, 7}, Shape{66'000, 3}}) {
    for (const bool training : {true, false}) {
      const auto normalized = [&](const Variables& x) {
        const Variable mean = x[3].detach().clone();
        const Variable variance = x[3].detach().clone();
        return Variables{batch_norm(x[0], mean, variance, {x[1], x[2], training}), mean, variance};
      };
      const RandomOptions wide{.dtype = DType::float64};
      check_against_cpu(
          normalized, {randn(shape, wide) + 5, randn({3}, wide), randn({3}, wide), rand({3}, wide)},
          {});
    }
  }
}

TEST_CASE("float32 products and convolutions keep all their bits by default") {
  const TensorOptions gpu{.device = Device::cuda()};
  const double fine = 1 + 0x1p-14;  // TF32 rounds it to 1
  const auto expected = doctest::Approx(64 * fine).epsilon(1e-5);
  CHECK(numbers(matmul(full({64, 64}, fine, gpu), ones({64, 64}, gpu)))[0] == expected);
  CHECK(numbers(conv2d(full({8, 64, 8, 8}, fine, gpu), ones({64, 64, 1, 1}, gpu)))[0] == expected);
}
