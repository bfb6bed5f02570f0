// Prepared products and convolutions against the ordinary kernels, bit for bit.

#include <doctest/doctest.h>

#include <atomic>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/conv/convolution.hpp"
#include "framework/backend/cpu/gemm/matmul.hpp"
#include "framework/core/function_ref.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/multipliers.hpp"

namespace ember::detail {
namespace {

using Unknown = Convolution::Unknown;

/// Moves the elements that it is given to another tensor, and counts them.
class MovingEpilogue final : public Epilogue {
 public:
  explicit MovingEpilogue(const Tensor& result)
      : moved(result.empty_like(result.dtype())), result_(result) {}

  void apply(std::int64_t first, std::int64_t length, std::int64_t rows,
             std::int64_t pitch) const override {
    const std::int64_t size = size_of(result_.dtype());
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t at = (first + row * pitch) * size;
      std::memcpy(moved.bytes() + at, result_.bytes() + at, length * size);
      std::memset(result_.bytes() + at, 0x55, length * size);
    }
    count += rows * length;
  }

  Tensor moved;
  mutable std::atomic<std::int64_t> count = 0;

 private:
  Tensor result_;
};

Tensor uniform_tensor(const Shape& shape, DType dtype) {
  static std::uint32_t state = 1;
  const Tensor values = Tensor::empty(shape, DType::float64);
  double* data = values.data<double>();
  for (std::int64_t i = 0, count = values.numel(); i < count; ++i)
    data[i] = (state = state * 1664525 + 1013904223) * 0x1p-31 - 1;
  return converted(values, dtype);
}

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return std::memcmp(a.bytes(), b.bytes(), a.numel() * size_of(a.dtype())) == 0;
}

/// Holds a kernel to `ordinary` in every mode, and again after a change to the weight.
template <class Plan>
void check_modes(Plan plan, bool Plan::* constant,
                 std::unique_ptr<PreparedKernel> (*prepare)(const Plan&), const Tensor& result,
                 FunctionRef<void()> ordinary, FunctionRef<void()> change_weight) {
  test::on_each_multiplier(result.dtype(), [&] {
    set_num_threads(3);
    for (const int mode : {1, 2, 3}) {
      INFO(result.dtype(), ", mode ", mode);
      const auto epilogue = mode & 1 ? std::make_shared<MovingEpilogue>(result) : nullptr;
      plan.epilogue = epilogue;
      plan.*constant = (mode & 2) != 0;
      const auto kernel = prepare(plan);
      if (!kernel && !epilogue) continue;
      REQUIRE(kernel);
      for (int round = 0; round < (mode == 3 ? 2 : 1); ++round) {
        if (round > 0) change_weight();
        ordinary();
        const Tensor expected = copied(result);
        fill(result, 7);
        kernel->pack();
        kernel->run();
        CHECK(has_same_bits(epilogue ? epilogue->moved : result, expected));
        if (epilogue) CHECK(epilogue->count.exchange(0) == result.numel());
      }
    }
  });
}

/// `b` [k, n] is shared by the batch, unless it has a batch of its own.
void check_fused_product(const Tensor& a, const Tensor& b, bool biased) {
  Shape shape = a.shape();
  shape[-2] = b.size(-2);
  shape[-1] = b.size(-1);
  const Tensor right = b.expand(shape);
  shape[-2] = a.size(-2);
  const Tensor out = Tensor::empty(shape, a.dtype());
  const Tensor bias = biased ? uniform_tensor({b.size(-1)}, a.dtype()) : Tensor();
  INFO(a.shape(), " by ", b.shape(), ", strides ", a.strides(), " ", b.strides());
  check_modes<FusedProduct>(
      {a, right, bias, out}, &FusedProduct::constant_b, cpu::prepare_product, out,
      [&] { backend_for(out).matmul(a, right, bias, out); },
      [&] { copy_into(uniform_tensor(b.shape(), b.dtype()), b); });
}

Convolution square_plan(Convolution plan, std::int64_t height, WindowAxis axis) {
  plan.rank = 2;
  axis.padding_after = axis.padding;
  plan.axes[2] = slide("test", 0, axis);
  axis.input = height;
  plan.axes[1] = slide("test", 0, axis);
  return plan;
}

enum class Oddity : std::uint8_t { none, infinity, strided_weight, strided_images };

void check_fused_convolution(const Convolution& plan, DType dtype, Oddity oddity = Oddity::none) {
  for (const Unknown unknown : {Unknown::output, Unknown::input}) {
    INFO(plan.input_shape(), " * ", plan.weight_shape(), ", unknown ", static_cast<int>(unknown));
    ConvolutionTensors tensors{uniform_tensor(plan.input_shape(), dtype),
                               uniform_tensor(plan.weight_shape(), dtype),
                               uniform_tensor(plan.output_shape(), dtype)};
    Tensor& known = unknown == Unknown::output ? tensors.input : tensors.output;
    const Tensor result = unknown == Unknown::output ? tensors.output : tensors.input;
    const auto channels_last = [](const Tensor& x) {
      return copied(x.transpose(1, 3)).transpose(1, 3);
    };
    if (oddity == Oddity::infinity)
      fill(known.select(0, 1).select(0, 0).select(0, 1), std::numeric_limits<double>::infinity());
    if (oddity == Oddity::strided_weight) tensors.weight = channels_last(tensors.weight);
    if (oddity == Oddity::strided_images) known = channels_last(known);
    tensors.bias = uniform_tensor({result.size(1)}, dtype);
    check_modes<FusedConvolution>(
        {plan, unknown, tensors}, &FusedConvolution::constant_weight, cpu::prepare_convolution,
        result, [&] { backend_for(result).convolve(plan, unknown, tensors); },
        [&] { copy_into(uniform_tensor(plan.weight_shape(), dtype), tensors.weight); });
  }
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("a prepared product has matmul's bits, and finishes each element once") {
  const std::vector<std::array<std::int64_t, 3>> extents{
      {1, 1, 1},      {3, 5, 7},      {1, 700, 130}, {900, 1, 90},   {4, 67, 33},   {9, 300, 70},
      {37, 129, 301}, {70, 1100, 17}, {131, 66, 90}, {13, 21, 4100}, {50, 258, 530}};
  int trial = 0;
  for (const auto [m, n, k] : extents) {
    const auto matrix = [](std::int64_t rows, std::int64_t columns, DType dtype, bool transposed) {
      return transposed ? uniform_tensor({columns, rows}, dtype).transpose(0, 1)
                        : uniform_tensor({rows, columns}, dtype);
    };
    for (const DType dtype : {DType::float32, DType::float32, DType::float64, DType::bfloat16}) {
      ++trial;
      check_fused_product(matrix(m, k, dtype, trial % 5 == 0),
                          matrix(k, n, dtype, (trial + trial / 4) % 2 == 0), trial % 3 != 0);
    }
  }
}

TEST_CASE("packed bfloat16 has matmul's bits, across blocks and in both orders of the weight") {
  for (const auto [m, n, k] :
       {std::array{40, 70, 1235}, std::array{33, 1601, 577}, std::array{515, 400, 257}}) {
    const Tensor a = uniform_tensor({m, k}, DType::bfloat16);
    check_fused_product(a, uniform_tensor({k, n}, a.dtype()), false);
    check_fused_product(a, uniform_tensor({n, k}, a.dtype()).transpose(0, 1), true);
  }
}

TEST_CASE("a prepared product takes batches") {
  for (const DType dtype : {DType::float32, DType::float16}) {
    const auto of = [&](const Shape& shape) { return uniform_tensor(shape, dtype); };
    const Tensor weight = of({45, 33}).transpose(0, 1);
    check_fused_product(of({3, 5, 7, 33}), weight, true);
    check_fused_product(of({40, 1, 33}), weight, true);
    check_fused_product(of({5, 9, 7, 33}).transpose(0, 2), weight, false);
    check_fused_product(of({7, 9, 5, 33}), of({9, 33, 11}), true);
    check_fused_product(of({30, 9, 33}), of({30, 33, 1}), false);
    check_fused_product(of({2, 90, 70}), of({2, 70, 131}), true);
  }
}

TEST_CASE("a prepared convolution has convolve's bits, and finishes each element once") {
  const WindowAxis same{.input = 17, .kernel = 3, .padding = 1};
  const Convolution winograd = square_plan({3, 2, 9, 59}, 13, same);
  for (const Convolution& plan :
       {winograd, square_plan({2, 1, 8, 8}, 7, {.input = 150, .kernel = 3}),
        square_plan({2, 1, 8, 70}, 7, {.input = 150, .kernel = 3}),
        square_plan({24, 2, 9, 11}, 3, {.input = 5, .kernel = 3, .stride = 2, .padding = 1}),
        square_plan({3, 2, 9, 31}, 15, {.input = 19, .kernel = 3, .stride = 2, .padding = 1}),
        square_plan({2, 1, 19, 50}, 15, {.input = 15}), square_plan({5, 23, 1, 1}, 7, same),
        square_plan({2, 2, 2, 5}, 40, {.input = 70, .kernel = 3, .padding = 1}),
        square_plan({2, 1, 1, 3}, 5, {.input = 600, .kernel = 3, .stride = 2}),
        square_plan({19, 1, 33, 35}, 2, {.input = 3, .kernel = 3, .padding = 1})}) {
    check_fused_convolution(plan, DType::float32);
    check_fused_convolution(plan, DType::bfloat16);
    check_fused_convolution(plan, DType::float32, Oddity::infinity);
  }
  check_fused_convolution(winograd, DType::float64, Oddity::strided_weight);
  check_fused_convolution(winograd, DType::float16, Oddity::strided_images);
}

TEST_SUITE_END();

TEST_CASE("nothing is prepared where nothing would be saved") {
  const auto of = [](const Shape& shape) { return uniform_tensor(shape, DType::float32); };
  const Tensor weight = of({40, 64}).transpose(0, 1);
  CHECK(!cpu::prepare_product({of({1, 64}), weight, {}, of({1, 40}), true}));
  CHECK(!cpu::prepare_product({of({20, 64}), weight, {}, of({20, 40}), false}));
  const auto packing = cpu::prepare_product({of({20, 64}), weight, {}, of({20, 40}), true});
  REQUIRE(packing);
  CHECK(packing->packed_bytes() >= 40 * 64 * 4);

  const auto prepare = [&](std::int64_t kernel) {
    const Convolution plan = square_plan({1, 1, 24, 24}, 30, {.input = 30, .kernel = kernel});
    const ConvolutionTensors tensors{of(plan.input_shape()), of(plan.weight_shape()),
                                     of(plan.output_shape())};
    return cpu::prepare_convolution({plan, Unknown::output, tensors, true});
  };
  CHECK(!prepare(1));
  const auto transforming = prepare(3);
  REQUIRE(transforming);
  transforming->pack();
  CHECK(transforming->packed_bytes() >= 16 * 24 * 24 * 4);
}

}  // namespace
}  // namespace ember::detail
