// Batches and dtypes of matrix products. The arithmetic on floats is in gemm.hpp.

#include "framework/backend/cpu/gemm/matmul.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/fuser.hpp"
#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/cpu/gemm/tiny_product.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {
namespace {

/// The operands of a batch's `LoopPlan`.
enum Operand : std::uint8_t { result, left, right };

/// From this many products on, each thread takes whole ones.
constexpr std::int64_t many_products = 16;

/// A product with the extents and strides of the batch's first, but no addresses yet.
template <class T>
Product<T> first_product(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  return {.m = out.size(-2),
          .n = out.size(-1),
          .k = a.size(-1),
          .a = {nullptr, a.stride(-2), a.stride(-1)},
          .b = {nullptr, b.stride(-2), b.stride(-1)},
          .c = {nullptr, out.stride(-2), out.stride(-1)},
          .addend = {nullptr, 0, bias.defined() ? bias.stride(0) : 1}};
}

template <class T>
void locate(Product<T>& product, const Tensor& a, const Tensor& b, const Tensor& bias,
            const Tensor& out) {
  product.a.data = a.data<T>();
  product.b.data = b.data<T>();
  product.c.data = out.data<T>();
  product.addend.data = bias.data_or_null<T>();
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
void multiply_one(const Product<T>& product, bool shared, const PackedPanels<T>& panels = {},
                  const BoundEpilogue& epilogue = {}) {
  if constexpr (std::integral<T>) {
    const std::int64_t rows = ceil_div(min_parallel_cost, product_cost(1, product.n, product.k));
    parallel_for(product.m, shared ? rows : product.m, [&](std::int64_t begin, std::int64_t end) {
      multiply_integers(product.tile(begin, 0, end - begin, product.n));
    });
  } else if (shared) {
    parallel_gemm(product, panels, epilogue);
  } else {
    gemm(product, panels);
  }
}

template <class T>
void multiply_batch(const Product<T>& first, const LoopPlan& plan,
                    const PackedPanels<T>& panels = {}, const BoundEpilogue& epilogue = {}) {
  const std::int64_t count = plan.count();
  const std::int64_t cost = product_cost(first.m, first.n, first.k);
  const bool shared = count < many_products && cost >= min_parallel_cost * count;
  const TinyKernel<T> tiny = count >= many_products ? tiny_kernel_for(first) : nullptr;
  const std::int64_t setup = tiny != nullptr ? 32 : 1024;
  const std::int64_t grain = shared ? count : ceil_div(min_parallel_cost / 2, cost + setup);
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    LoopCursor cursor(plan, 0, begin);
    Product<T> product = first;
    for (std::int64_t i = begin; i < end; ++i, cursor.advance()) {
      product.a.data = first.a.data + cursor.offset(left);
      product.b.data = first.b.data + cursor.offset(right);
      product.c.data = first.c.data + cursor.offset(result);
      tiny != nullptr ? tiny(product) : multiply_one(product, shared, panels, epilogue);
    }
    const std::int64_t size = first.m * first.n;
    if (epilogue && !shared) epilogue(first.c.data + begin * size, (end - begin) * size);
  });
}

template <class T>
class PreparedProduct final : public PreparedKernel {
 public:
  explicit PreparedProduct(const FusedProduct& plan)
      : plan_(plan),
        first_(first_product<T>(plan.a, plan.b, plan.bias, plan.out)),
        batch_(plan_batch(plan.a, plan.b, plan.out)) {
    fold_into_rows(batch_.axes[0], first_);
    is_single_ = batch_.count() == 1;
    const bool shares_b = std::all_of(
        batch_.axes.begin(), batch_.axes.begin() + batch_.rank,
        [](const LoopPlan::Axis& axis) { return axis.extent == 1 || axis.strides[right] == 0; });
    if constexpr (!std::same_as<T, Float16>) {
      if (plan.constant_b && shares_b) packed_size_ = packed_size(first_);
    }
  }

  void pack() override {
    if constexpr (!std::same_as<T, Float16>) {
      if (packed_size_ == 0) return;
      if (!room_) room_.emplace(packed_size_);
      first_.b.data = plan_.b.data<T>();
      panels_ = pack_b(first_, room_->data());
    }
  }

  [[nodiscard]] std::int64_t packed_bytes() const override {
    return packed_size_ * std::int64_t{sizeof(T)};
  }

  void run() override {
    locate(first_, plan_.a, plan_.b, plan_.bias, plan_.out);
    const BoundEpilogue epilogue{plan_.epilogue.get(), first_.c.data};
    if (is_single_) return parallel_gemm(first_, panels_, epilogue);
    multiply_batch(first_, batch_, panels_, epilogue);
  }

 private:
  FusedProduct plan_;
  Product<T> first_;
  LoopPlan batch_;
  bool is_single_ = false;
  std::int64_t packed_size_ = 0;
  std::optional<Scratch<T>> room_;
  PackedPanels<T> panels_;
};

}  // namespace

void CpuBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  if (out.numel() == 0) return;
  if (a.size(-1) == 0) return bias.defined() ? copy(bias, out) : fill(out, 0);
  dispatch(out.dtype(), [&]<class T>() {
    Product<T> first = first_product<T>(a, b, bias, out);
    locate(first, a, b, bias, out);
    if (out.dim() == 2) return multiply_one(first, true);
    LoopPlan plan = plan_batch(a, b, out);
    fold_into_rows(plan.axes[0], first);
    multiply_batch(first, plan);
  });
}

std::unique_ptr<PreparedKernel> prepare_product(const FusedProduct& plan) {
  if (!is_floating(plan.out.dtype()) || plan.out.numel() == 0 || plan.a.size(-1) == 0) return {};
  if (plan.epilogue && !plan.out.is_contiguous()) return {};
  std::unique_ptr<PreparedKernel> kernel;
  dispatch_floating("matmul", plan.out.dtype(),
                    [&]<class T>() { kernel = std::make_unique<PreparedProduct<T>>(plan); });
  if (!plan.epilogue && kernel->packed_bytes() == 0) return {};
  return kernel;
}

std::unique_ptr<PreparedKernel> CpuFuser::product(const FusedProduct& plan) const {
  return prepare_product(plan);
}

}  // namespace ember::detail::cpu
