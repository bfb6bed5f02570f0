// Kernels that read 16-bit floats and 8-bit weights where they lie.

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// Both devices round float32 sums, but not always to the same side.
void check_in_16_bits(const Computation& compute, const std::vector<Shape>& shapes) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    INFO(dtype, " ", shapes[0]);
    Variables inputs;
    for (const Shape& shape : shapes) inputs.push_back(randn(shape).to(dtype));
    const Variables expected = outcome_on(Device::cpu(), compute, inputs);
    const Variables actual = outcome_on(Device::cuda(), compute, inputs);
    REQUIRE(actual.size() == expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const double step = dtype == DType::float16 ? 0x1p-10 : 0x1p-7;
      const double atol = 2 * step * amax(abs(expected[i])).item<double>();
      CHECK(check_close(actual[i], expected[i], {.rtol = 0, .atol = atol}));
    }
  }
}

}  // namespace

TEST_CASE("16-bit norms, softmax and cross entropy") {
  for (const Shape& shape : {Shape{3, 4, 301}, Shape{35, 6, 1}, Shape{2, 534, 1}}) {
    const std::vector<Shape> with_affine{shape, {shape[1]}, {shape[1]}};
    check_in_16_bits(
        [](const Variables& x) { return Variables{group_norm(x[0], 2, {x[1], x[2]})}; },
        with_affine);
    check_in_16_bits(
        [](const Variables& x) { return Variables{batch_norm(x[0], {}, {}, {x[1], x[2], true})}; },
        with_affine);
    check_in_16_bits([](const Variables& x) { return Variables{softmax(x[0], 1)}; }, {shape});
    check_in_16_bits(
        [](const Variables& x) {
          return Variables{
              cross_entropy(x[0].flatten(1), arange(x[0].size(0), {.device = x[0].device()}) % 6)};
        },
        {shape});
  }
}

TEST_CASE("16-bit pooling, in one pass and in several") {
  for (const std::int64_t kernel : {3, 8}) {
    check_in_16_bits([=](const Variables& x) { return Variables{avg_pool2d(x[0], kernel, {1})}; },
                     {{1, 3, 20, 25}});
    check_in_16_bits([=](const Variables& x) { return Variables{max_pool2d(x[0], kernel, {1})}; },
                     {{1, 3, 20, 25}});
  }
}

TEST_CASE("16-bit attention and convolution") {
  check_in_16_bits(
      [](const Variables& x) {
        return Variables{scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]})};
      },
      {{2, 131, 8}, {2, 41, 8}, {2, 41, 5}, {131, 41}});
  check_in_16_bits([](const Variables& x) { return Variables{conv2d(x[0], x[1], x[2], {2, 1})}; },
                   {{2, 8, 9, 9}, {16, 8, 3, 3}, {16}});
}

TEST_CASE("a norm of equal numbers is exactly 0") {
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    const Variable x = full({1, 4, 250}, 1000000.3, {dtype, Device::cuda()});
    CHECK(amax(abs(layer_norm(x, {4, 250}))).item<double>() == 0);
    CHECK(amax(abs(group_norm(x, 2))).item<double>() == 0);
    for (const Shape& shape : {Shape{1000, 1}, Shape{4, 1, 250}, Shape{250, 4}})
      CHECK(amax(abs(batch_norm(x.view(shape), {}, {}, {.training = true}))).item<double>() == 0);
  }
}

TEST_CASE("8-bit layers") {
  auto layer = nn::QuantizedLinear::from_float(nn::Linear(150, 21), {.group_size = 32});
  const auto through_layer = [&](const Variables& x) {
    layer.to(x[0].device());
    return Variables{layer(x[0])};
  };
  for (const std::int64_t rows : {1, 3, 40}) {
    check_against_cpu(through_layer, {randn({rows, 150})}, {.rtol = 1e-5, .atol = 1e-5});
    check_in_16_bits(through_layer, {{rows, 150}});
  }
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    auto table = nn::QuantizedEmbeddingBag::from_float(nn::EmbeddingBag(30, 37, {.mode = mode}));
    const auto through_table = [&](const Variables& x) {
      table.to(x[0].device());
      return Variables{table(x[0], x[1], x[2])};
    };
    check_against_cpu(through_table, {randint(0, 30, {90}), ints({0, 4, 4, 80}), rand({90})},
                      {.rtol = 1e-5, .atol = 1e-4});
  }
}
