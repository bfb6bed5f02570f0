#pragma once

// Products such as 3 x 3 by 3 x 3, which take less time than setting a microkernel up.

#include <array>
#include <concepts>
#include <utility>

#include "framework/backend/cpu/gemm/gemm.hpp"

namespace ember::detail::cpu {

/// `b` stays in registers, and every loop but that over the rows is unrolled.
template <class T, int depth, int width>
void multiply_tiny(const Product<T>& product) {
  std::array<std::array<T, width>, depth> b;
#pragma GCC unroll 16
  for (int i = 0; i < depth * width; ++i) b[i / width][i % width] = product.b(i / width, i % width);
  for (std::int64_t i = 0; i < product.m; ++i) {
    std::array<T, width> sums{};
#pragma GCC unroll 4
    for (int p = 0; p < depth; ++p) {
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) sums[j] += product.a(i, p) * b[p][j];
    }
#pragma GCC unroll 4
    for (int j = 0; j < width; ++j)
      product.c(i, j) = product.addend.data == nullptr ? sums[j] : sums[j] + product.addend(i, j);
  }
}

template <class T>
using TinyKernel = void (*)(const Product<T>&);

/// The kernel for a product that is not empty, or null if it is not tiny.
template <class T>
[[nodiscard]] TinyKernel<T> tiny_kernel_for(const Product<T>& product) {
  if constexpr (std::floating_point<T>) {
    constexpr int most = 4;
    static constexpr auto kernels = []<int... i>(std::integer_sequence<int, i...> /*all*/) {
      return std::array<TinyKernel<T>, sizeof...(i)>{
          multiply_tiny<T, i / most + 1, i % most + 1>...};
    }(std::make_integer_sequence<int, most * most>());
    if (product.m <= 2 * most && product.k <= most && product.n <= most)
      return kernels[(product.k - 1) * most + product.n - 1];
  }
  return nullptr;
}

}  // namespace ember::detail::cpu
