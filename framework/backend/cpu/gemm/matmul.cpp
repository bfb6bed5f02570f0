// Batches and dtypes of matrix products. The arithmetic on floats is in gemm.hpp.

#include <algorithm>
#include <array>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {
namespace {

/// The operands of a batch's `LoopPlan`.
enum Operand : std::uint8_t { result, left, right };

/// From this many products on, each thread takes whole ones.
constexpr std::int64_t many_products = 16;

template <class T>
Matrix<T> first_matrix(const Tensor& tensor) {
  return {tensor.data<T>(), tensor.stride(-2), tensor.stride(-1)};
}

LoopPlan plan_batch(const Tensor& a, const Tensor& b, const Tensor& out) {
  const auto corners = [](const Tensor& tensor) {
    return tensor.layout().select(tensor.dim() - 1, 0).select(tensor.dim() - 2, 0);
  };
  const std::array layouts{corners(out), corners(a), corners(b)};
  return {layouts[result].shape, std::array{&layouts[result], &layouts[left], &layouts[right]}};
}

/// Makes one tall product of those that share `b` and whose rows follow one another.
template <class T>
void fold_into_rows(LoopPlan::Axis& axis, Product<T>& product) {
  if (axis.extent == 1 || axis.strides[right] != 0) return;
  if (product.m == 1) {
    product.a.row_stride = axis.strides[left];
    product.c.row_stride = axis.strides[result];
  }
  if (axis.strides[left] == product.m * product.a.row_stride &&
      axis.strides[result] == product.m * product.c.row_stride) {
    product.m *= axis.extent;
    axis.extent = 1;
  }
}

/// Integers wrap, and bools multiply by "and" and add by "or".
template <class T>
void multiply_integers(const Product<T>& product) {
  const auto& [m, n, k, a, b, c, addend] = product;
  const auto wide = [](T value) { return static_cast<std::uint64_t>(value); };
  for (std::int64_t i = 0; i < m; ++i) {
    for (std::int64_t j = 0; j < n; ++j) c(i, j) = addend.data == nullptr ? T{} : addend(i, j);
    for (std::int64_t p = 0; p < k; ++p) {
      const std::uint64_t factor = wide(a(i, p));
      for (std::int64_t j = 0; j < n; ++j) {
        c(i, j) = static_cast<T>(wide(c(i, j)) + factor * wide(b(p, j)));
      }
    }
  }
}

template <class T>
void multiply_one(const Product<T>& product, bool shared) {
  if constexpr (std::integral<T>) {
    const std::int64_t rows = ceil_div(min_parallel_cost, product_cost(1, product.n, product.k));
    parallel_for(product.m, shared ? rows : product.m, [&](std::int64_t begin, std::int64_t end) {
      multiply_integers(product.tile(begin, 0, end - begin, product.n));
    });
  } else if (shared) {
    parallel_gemm(product);
  } else {
    gemm(product);
  }
}

template <class T>
void multiply_batch(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  Product<T> first{.m = out.size(-2),
                   .n = out.size(-1),
                   .k = a.size(-1),
                   .a = first_matrix<const T>(a),
                   .b = first_matrix<const T>(b),
                   .c = first_matrix<T>(out)};
  if (bias.defined()) first.addend = {bias.data<T>(), 0, bias.stride(0)};
  if (out.dim() == 2) return multiply_one(first, true);

  LoopPlan plan = plan_batch(a, b, out);
  fold_into_rows(plan.axes[0], first);
  const std::int64_t count = plan.count();
  const std::int64_t cost = product_cost(first.m, first.n, first.k);
  const bool shared = count < many_products && cost >= min_parallel_cost * count;
  const std::int64_t grain = shared ? count : ceil_div(min_parallel_cost / 2, cost + 1024);
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    LoopCursor cursor(plan, 0, begin);
    for (std::int64_t i = begin; i < end; ++i, cursor.advance()) {
      Product<T> product = first;
      product.a.data += cursor.offset(left);
      product.b.data += cursor.offset(right);
      product.c.data += cursor.offset(result);
      multiply_one(product, shared);
    }
  });
}

}  // namespace

void CpuBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  if (out.numel() == 0) return;
  if (a.size(-1) == 0) return bias.defined() ? copy(bias, out) : fill(out, 0);
  dispatch(out.dtype(), [&]<class T>() { multiply_batch<T>(a, b, bias, out); });
}

}  // namespace ember::detail::cpu
