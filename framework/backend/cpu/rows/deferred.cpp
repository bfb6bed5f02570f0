// Kernels on deferred gradients. The host knows how many ids are distinct, so it pads nothing
// itself. A compiled step does, to keep its shapes.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/tables.hpp"

namespace ember::detail::cpu {

DeferredGradient CpuBackend::reduce_by_id(const DeferredGradient& gradient) {
  const auto [ids, task] = sums_by_id(gradient);
  const Tensor sums = Tensor::empty({ids.numel(), task.table.size(1)}, task.table.dtype());
  gather_reduce(task.plan, task.table, sums);
  return DeferredGradient::reduced(gradient.rows, ids, sums);
}

void CpuBackend::padded_norm(const Tensor& elements, double order, const Tensor& out) {
  const std::int64_t count = dispatch_floating("norm", elements.dtype(), [&]<class T>() {
    const T* const values = elements.data<T>();
    std::int64_t end = elements.numel();
    while (end > 1 && Widened<T>{values[end - 1]} == 0) --end;
    return end;
  });
  reduce({Reduce::Kind::norm, order}, reshaped(elements, {elements.numel()}).narrow(0, 0, count),
         DimSet::only(0), reshaped(out, {1}));
}

void CpuBackend::copy_all(std::span<const Tensor> from, std::span<const Tensor> to) {
  for_each_table(
      from, [](const Tensor& tensor) { return tensor.numel(); },
      [&](const Tensor& tensor) { copy(tensor, to[&tensor - from.data()]); });
}

}  // namespace ember::detail::cpu
