#include <cmath>
#include <limits>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();

TEST_CASE("convolutions refuse tensors that do not fit together") {
  const Variable x = ones({2, 4, 5, 5});
  const Variable w = ones({6, 4, 3, 3});
  CHECK_REFUSED(conv2d(ones({5, 5}), w), "conv2d: the input has shape [5, 5]");
  CHECK_REFUSED(conv3d(x, w), "conv3d: the weight has shape [6, 4, 3, 3]; expected 5");
  CHECK_REFUSED(conv2d(x, w, {}, {.groups = 0}), "groups is 0");
  CHECK_REFUSED(conv2d(x, w, {}, {.groups = 4}), "groups is 4");
  CHECK_REFUSED(conv2d(x, w, {}, {.groups = 2}), "has 4 channels, but the weight");
  CHECK_REFUSED(conv_transpose2d(x, w), "with groups 1 takes 6");
  CHECK_REFUSED(conv2d(x, w, ones({4})), "needs a bias of shape [6], but got [4]");
  CHECK_REFUSED(conv2d(x, w.to(DType::float64)), "the input is float32 and the weight is float64");
  CHECK_REFUSED(conv2d(x, w, ones({6}).to(DType::float16)), "the bias is float16");
  CHECK_REFUSED(conv2d(x.to(DType::int64), w.to(DType::int64)), "expected floats");
  CHECK_REFUSED(conv2d(x, {}), "conv2d");
}

TEST_CASE("convolutions refuse impossible and overflowing geometry") {
  const Variable x = ones({1, 1, 5, 5});
  const Variable w = ones({1, 1, 3, 3});
  CHECK_REFUSED(conv2d(x, w, {}, {.stride = 0}), "stride is [0]");
  CHECK_REFUSED(conv2d(x, w, {}, {.padding = {1, -1}}), "padding is [1, -1]");
  CHECK_REFUSED(conv2d(x, w, {}, {.dilation = {1, 1, 1}}), "dilation is [1, 1, 1]");
  CHECK_REFUSED(conv2d(x, w, {}, {.dilation = 3}), "spans 7 elements, but the padded input has 5");
  CHECK_REFUSED(conv2d(x, ones({1, 1, 0, 3})), "kernel 0");
  CHECK_REFUSED(conv2d(x, w, {}, {.stride = 2, .padding = Padding::same}), "needs stride 1");
  CHECK_REFUSED(conv_transpose2d(x, w, {}, {.output_padding = 1}), "output_padding is 1");
  CHECK_REFUSED(conv_transpose2d(x, w, {}, {.padding = 4}), "would have extent -1");

  CHECK_REFUSED(conv2d(x, w, {}, {.padding = largest}), "overflow");
  CHECK_REFUSED(conv2d(x, w, {}, {.dilation = largest}), "overflow");
  CHECK_REFUSED(conv_transpose2d(x, w, {}, {.stride = largest / 2}), "overflow");
  CHECK_REFUSED(conv2d(x, w, {}, {.padding = 1LL << 40}), "[1, 1, 2199023255555, 2199023255555]");
  CHECK_REFUSED(conv_transpose1d(ones({0, 3}), ones({0, 4, 1}), {}, {.groups = largest}),
                "overflow");
}

TEST_CASE("vast strides, padding and dilation cost nothing") {
  constexpr std::int64_t far = 1LL << 60;
  const Variable x = full({1, 1, 1, 1, 1}, 2.0).requires_grad_();
  const Variable w = arange(27).to(DType::float32).reshape({1, 1, 3, 3, 3}).requires_grad_();
  const Variable y = conv3d(x, w, {}, {.stride = far, .padding = far, .dilation = far});
  y.sum().backward();
  CHECK(numbers(y) == Numbers{26});
  CHECK(numbers(x.grad()) == Numbers{13});
  CHECK(numbers(w.grad().sum()) == Numbers{2});
}

TEST_CASE("a convolution without terms gives its bias") {
  const Variable bias = from_values({1.0F, 2.0F});
  CHECK(numbers(conv1d(ones({0, 3}), ones({2, 0, 2}), bias)) == Numbers{1, 1, 2, 2});
  CHECK(numbers(conv_transpose1d(ones({0, 1}), ones({0, 2, 2}), bias)) == Numbers{1, 1, 2, 2});
}

TEST_CASE("16-bit convolutions round once, also where the batch goes through in slices") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    // Small integers, whose sums are exact in float32 in any order.
    const auto draw = [](const Shape& shape) { return round(rand(shape) * 8 - 4); };
    const Variables wide{draw({5, 2, 600, 600}), draw({2, 2, 3, 3}), draw({5, 2, 598, 598})};
    const auto results = [&](DType in) {
      const Variable x = wide[0].to(in).transpose(2, 3).detach().requires_grad_();
      const Variable w = wide[1].to(in).detach().requires_grad_();
      const Variable y = conv2d(x, w);
      y.backward(wide[2].to(in));
      return Variables{y.detach(), x.grad(), w.grad()};
    };
    const Variables found = results(dtype);
    const Variables exact = results(DType::float32);
    for (std::size_t i = 0; i < found.size(); ++i) {
      CHECK(found[i].dtype() == dtype);
      CHECK(all(found[i] == exact[i].to(dtype)).item<bool>());
    }
  }
}

TEST_CASE("a convolution's scratch memory does not grow with the batch or the image") {
  const RestoreSettings restore;
  set_num_threads(2);
  for (const Shape& kernel : {Shape{8, 8, 3, 3}, Shape{8, 8, 2, 5}, Shape{8, 1, 3, 3}}) {
    for (const Shape& shape : {Shape{512, 8, 16, 16}, Shape{1, 8, 362, 362}}) {
      const Variable x = ones(shape).requires_grad_();
      const Variable w = ones(kernel).requires_grad_();
      const Variable g = ones(shape);
      reset_peak_memory();
      const Variable y = conv2d(x, w, {}, {.padding = Padding::same, .groups = 8 / kernel[1]});
      y.backward(g);
      CHECK(memory_stats().peak_bytes_in_use - memory_stats().bytes_in_use < 1 << 20);
    }
  }
}

TEST_CASE("convolution modules have PyTorch's layouts and initial range") {
  const nn::Conv2d conv(8, 12, {3, 5}, {.stride = 2, .padding = {1, 2}, .groups = 2});
  CHECK(conv.weight.shape() == Shape{12, 4, 3, 5});
  CHECK(conv.bias.shape() == Shape{12});
  CHECK(conv(ones({3, 8, 9, 10})).shape() == Shape{3, 12, 5, 5});
  CHECK(amax(abs(conv.weight)).item<double>() * std::sqrt(60) ==
        doctest::Approx(0.99).epsilon(0.006));

  const nn::ConvTranspose3d up(
      8, 12, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 4, .bias = false});
  CHECK(up.weight.shape() == Shape{8, 3, 3, 3, 3});
  CHECK_FALSE(up.bias.defined());
  CHECK(up(ones({8, 2, 3, 4})).shape() == Shape{12, 4, 6, 8});
  CHECK(amax(abs(up.weight)).item<double>() * 9 == doctest::Approx(0.99).epsilon(0.006));

  const nn::Conv1d same(1, 2, 4, {.padding = Padding::same, .dilation = 3});
  CHECK(same(ones({1, 7})).shape() == Shape{2, 7});
  CHECK_REFUSED(nn::Conv3d(4, 6, 3, {.groups = 4}), "Conv3d: cannot divide");
  CHECK_REFUSED(nn::ConvTranspose1d(4, 6, {3, 3}), "ConvTranspose1d: kernel_size is [3, 3]");
}

}  // namespace
}  // namespace ember::test
