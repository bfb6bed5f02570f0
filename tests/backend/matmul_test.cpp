#include <dlfcn.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/parallel.hpp"
#include "tests/support/multipliers.hpp"

namespace ember::detail {
namespace {

struct Extents {
  std::int64_t m, n, k;
};

/// How the last two dimensions of an operand lie in memory.
enum class Order : std::uint8_t { rows, columns, gaps };
constexpr std::array orders{Order::rows, Order::columns, Order::gaps};
constexpr std::array float_dtypes{DType::float16, DType::bfloat16, DType::float32, DType::float64};

/// Integers from -8 to 8 times `scale`. With a scale of 1, every sum of products is exact.
Tensor noise(Shape shape, DType dtype, Order order = Order::rows, double scale = 1) {
  static std::minstd_rand engine;
  const int last = shape.size() - 1;
  if (order == Order::columns) std::swap(shape[last], shape[last - 1]);
  if (order == Order::gaps) shape[last] *= 2;
  const Tensor values = Tensor::empty(shape, DType::float64);
  std::generate_n(values.data<double>(), values.numel(),
                  [&] { return (static_cast<double>(engine() % 17) - 8) * scale; });
  const Tensor all = converted(values, dtype);
  if (order == Order::gaps) return all.view(all.layout().slice(last, 0, shape[last] / 2, 2));
  return order == Order::columns ? all.transpose(last, last - 1) : all;
}

std::vector<double> values_of(const Tensor& tensor) {
  const Tensor wide = contiguous(tensor, DType::float64);
  return {wide.data<double>(), wide.data<double>() + wide.numel()};
}

/// The product by its definition, computed in float64 and converted to the operands' dtype.
std::vector<double> by_definition(const Tensor& a, const Tensor& b, const Tensor& bias) {
  const Extents size{a.size(-2), b.size(-1), a.size(-1)};
  Shape shape = a.shape();
  shape[-1] = size.n;
  const Tensor result = filled(shape, 0, DType::float64, {});
  if (bias.defined()) copy_into(bias, result);
  const Tensor left = contiguous(a, DType::float64);
  const Tensor right = contiguous(b, DType::float64);
  for (std::int64_t row = 0; row * size.n < result.numel(); ++row) {
    double* sums = result.data<double>() + row * size.n;
    for (std::int64_t p = 0; p < size.k; ++p) {
      const double factor = left.data<double>()[row * size.k + p];
      const double* terms = right.data<double>() + (row / size.m * size.k + p) * size.n;
      for (std::int64_t j = 0; j < size.n; ++j) sums[j] += factor * terms[j];
    }
  }
  return values_of(converted(result, a.dtype()));
}

void check_on_each_target(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  INFO(a.dtype(), " ", a.shape(), " by ", b.shape(), ", strides ", a.strides(), " ", b.strides(),
       " ", out.strides());
  const std::vector<double> expected = by_definition(a, b, bias);
  test::on_each_multiplier(a.dtype(), [&] {
    fill(out, is_floating(out.dtype()) ? std::numeric_limits<double>::quiet_NaN() : 1);
    backend_for(out).matmul(a, b, bias, out);
    CHECK((values_of(out) == expected));
  });
}

void check_product(Extents size, DType dtype, Order left, Order right, Order result, bool biased) {
  check_on_each_target(noise({size.m, size.k}, dtype, left), noise({size.k, size.n}, dtype, right),
                       biased ? noise({size.n}, dtype) : Tensor(),
                       noise({size.m, size.n}, dtype, result));
}

std::vector<double> product_of(const Tensor& a, const Tensor& b) {
  const Tensor out = Tensor::empty({a.size(0), b.size(1)}, a.dtype());
  backend_for(out).matmul(a, b, {}, out);
  return values_of(out);
}

TEST_CASE("matmul is right for every size of tile") {
  for (const DType dtype : float_dtypes) {
    for (std::int64_t m = 1; m <= 14; ++m) {
      for (const std::int64_t n : {1, 2, 7, 8, 9, 16, 23, 32, 45, 64, 67}) {
        check_product({m, n, 5}, dtype, Order::rows, Order::rows, Order::rows, m % 2 == 0);
        for (const std::int64_t k : {19, 38})
          check_product({m, n, k}, dtype, Order::rows, Order::columns, Order::rows, m % 2 == 1);
      }
    }
  }
}

TEST_CASE("matmul takes any strides") {
  constexpr std::array<Extents, 11> sizes{{{0, 3, 4},
                                           {3, 0, 4},
                                           {3, 4, 0},
                                           {1, 1, 1},
                                           {1, 1, 70},
                                           {1, 300, 37},
                                           {70, 1, 37},
                                           {3, 21, 50},
                                           {20, 35, 1},
                                           {17, 33, 18},
                                           {13, 18, 530}}};
  for (const DType dtype : float_dtypes) {
    for (const Extents size : sizes) {
      for (int i = 0; i < 54; ++i) {
        check_product(size, dtype, orders[i % 3], orders[i / 3 % 3], orders[i / 9 % 3], i >= 27);
      }
    }
    check_on_each_target(noise({1, 20}, dtype).expand({9, 20}),
                         noise({20, 1}, dtype).expand({20, 18}), noise({18}, dtype, Order::gaps),
                         noise({9, 18}, dtype));
    check_on_each_target(noise({2, 1}, dtype).expand({2, 20}),
                         noise({1, 18}, dtype).expand({20, 18}), noise({1}, dtype).expand({18}),
                         noise({2, 18}, dtype));
  }
}

TEST_CASE("matmul is right across tiles and blocks") {
  constexpr std::array<Extents, 13> sizes{{{101, 139, 150},
                                           {1045, 259, 20},
                                           {50, 112, 300},
                                           {530, 70, 260},
                                           {30, 49, 300},
                                           {20, 196, 520},
                                           {301, 70, 400},
                                           {14, 270, 520},
                                           {256, 45, 64},
                                           {1, 2100, 130},
                                           {700, 1, 300},
                                           {5, 9, 20000},
                                           {1, 1, 200000}}};
  for (const Extents size : sizes) {
    check_product(size, DType::float32, Order::rows, Order::columns, Order::rows, true);
    check_product(size, DType::float32, Order::columns, Order::rows, Order::gaps, true);
    check_product(size, DType::float64, Order::columns, Order::columns, Order::rows, false);
    check_product(size, DType::float64, Order::rows, Order::rows, Order::columns, false);
  }
}

// The sums outgrow the 8 or 11 bits of the dtype, so rounding a partial one would show.
TEST_CASE("a 16-bit product is rounded once, across tiles and blocks") {
  constexpr std::array<Extents, 12> sizes{{{101, 139, 151},
                                           {579, 385, 1027},
                                           {64, 40, 128},
                                           {40, 900, 1200},
                                           {55, 270, 2100},
                                           {400, 70, 1027},
                                           {1, 4200, 131},
                                           {4, 1100, 70},
                                           {700, 1, 300},
                                           {3, 70, 9000},
                                           {5, 9, 20000},
                                           {1, 1, 200000}}};
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const Extents size : sizes) {
      check_product(size, dtype, Order::rows, Order::columns, Order::rows, true);
      check_product(size, dtype, Order::columns, Order::rows, Order::gaps, true);
    }
  }
}

TEST_CASE("a 16-bit product reads operands that start at an odd element or have odd strides") {
  for (const std::int64_t pitch : {41, 42}) {
    for (const std::int64_t m : {2, 9}) {
      const auto rows = [&](std::int64_t count) {
        return noise({count, pitch}, DType::bfloat16).narrow(1, 1, 40);
      };
      check_on_each_target(rows(m), rows(20).transpose(0, 1), {}, noise({m, 20}, DType::bfloat16));
    }
  }
}

TEST_CASE("matmul takes batches of every dtype") {
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int32, DType::int64,
                            DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const Order order : orders) {
      for (const std::int64_t m : {1, 5}) {
        const Tensor out = noise({2, 3, m, 7}, dtype, order);
        const Tensor a = noise({2, 3, m, 4}, dtype, order);
        const Tensor b = noise({2, 3, 4, 7}, dtype);
        check_on_each_target(a, b, noise({7}, dtype), out);
        check_on_each_target(a, noise({4, 7}, dtype).expand(b.shape()), noise({7}, dtype), out);
        check_on_each_target(a.narrow(0, 0, 1).expand(a.shape()),
                             b.narrow(1, 0, 1).expand(b.shape()), {}, out);
      }
    }
  }
  for (const DType dtype : {DType::int32, DType::float32}) {
    check_on_each_target(noise({40, 20, 24}, dtype), noise({40, 24, 28}, dtype), {},
                         noise({40, 20, 28}, dtype));
    check_on_each_target(noise({2, 100, 90}, dtype), noise({2, 90, 130}, dtype), {},
                         noise({2, 100, 130}, dtype));
  }
}

TEST_CASE("integer products wrap") {
  const Tensor big = filled({1, 3}, (std::int64_t{1} << 62) + 1, DType::int64, {});
  CHECK(product_of(big, big.transpose(0, 1)) == std::vector<double>{-0x1p63 + 3});
}

TEST_CASE("an infinity reaches its own row of a product and no other") {
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t k : {19, 20}) {
      const Tensor a = filled({7, k}, 1, dtype, {});
      fill(a.select(0, 3).select(0, k - 1), std::numeric_limits<double>::infinity());
      fill(a.select(0, 5).select(0, 0), std::numeric_limits<double>::infinity());
      for (const std::int64_t n : {1, 19})
        check_on_each_target(a, filled({k, n}, 2, dtype, {}), {}, noise({7, n}, dtype));
    }
  }
}

TEST_CASE("a product has the same bits on any number of threads, and from several callers") {
  const int before = get_num_threads();
  for (const Extents size :
       {Extents{150, 300, 200}, {1, 700, 900}, {6, 5, 50000}, {600, 600, 600}}) {
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      const Tensor a = noise({size.m, size.k}, dtype, Order::rows, 0.137);
      const Tensor b = noise({size.k, size.n}, dtype, Order::columns, 0.291);
      set_num_threads(1);
      const std::vector<double> expected = product_of(a, b);
      for (const int threads : {2, 5}) {
        set_num_threads(threads);
        std::vector<double> beside;
        std::jthread other([&] { beside = product_of(a, b); });
        CHECK((product_of(a, b) == expected));
        other.join();
        CHECK((beside == expected));
      }
    }
  }
  set_num_threads(before);
}

TEST_CASE("OpenBLAS gives the same bits to several callers, and keeps the host's thread count") {
  const SimdTarget target = simd_target();
  set_simd_target(SimdTarget::scalar);
  const Tensor a = noise({300, 300}, DType::float32, Order::rows, 0.137);
  const std::vector<double> expected = product_of(a, a);
  void* blas = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD);
  REQUIRE(blas != nullptr);
  const auto get_threads = reinterpret_cast<int (*)()>(dlsym(blas, "openblas_get_num_threads"));
  reinterpret_cast<void (*)(int)>(dlsym(blas, "openblas_set_num_threads"))(3);

  std::array<std::vector<double>, 4> results;
  std::array<std::thread, 4> callers;
  for (int i = 0; i < 4; ++i) callers[i] = std::thread([&, i] { results[i] = product_of(a, a); });
  for (std::thread& caller : callers) caller.join();
  for (const auto& result : results) CHECK((result == expected));
  CHECK(get_threads() == 3);
  set_simd_target(target);
}

TEST_CASE("gemm accumulates, and adds a bias per row") {
  const std::array<float, 6> a{1, 2, 3, 4, 5, 6};
  const std::array<float, 2> bias{100, 200};
  std::array<float, 4> c{};
  cpu::Product<float> product{
      2, 2, 3, {a.data(), 3, 1}, {a.data(), 1, 3}, {c.data(), 2, 1}, {bias.data(), 1, 0}};
  cpu::gemm(product);
  CHECK(c == std::array<float, 4>{114, 132, 232, 277});
  product.addend = product.c.as_input();
  cpu::gemm(product);
  CHECK(c == std::array<float, 4>{128, 164, 264, 354});
}

TEST_CASE_TEMPLATE("gemm adds 16-bit products to float32 sums", T, Float16, BFloat16) {
  for (const Extents size : {Extents{2, 70, 40}, {50, 70, 1101}, {5, 9, 20000}}) {
    for (const Order order : orders) {
      const Tensor a = noise({size.m, size.k}, dtype_of<T>);
      const Tensor b = noise({size.k, size.n}, dtype_of<T>, order);
      const Tensor bias = noise({size.n}, DType::float32);
      const std::vector<double> expected = by_definition(converted(a, DType::float32), b, bias);
      test::on_each_multiplier(dtype_of<T>, [&] {
        const Tensor c = copied(bias.expand({size.m, size.n}));
        const cpu::Matrix<float> sums{c.data<float>(), c.stride(0), c.stride(1)};
        const cpu::Matrix<const T> right{b.data<T>(), b.stride(0), b.stride(1)};
        cpu::parallel_gemm<T, float>(
            {size.m, size.n, size.k, {a.data<T>(), size.k}, right, sums, sums.as_input()});
        CHECK((values_of(c) == expected));
      });
    }
  }
}

}  // namespace
}  // namespace ember::detail
