// Kernels on deferred gradients. The host knows how many ids are distinct, so it pads nothing
// itself. A compiled step does, to keep its shapes.

#include "framework/backend/common/deferred.hpp"

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"

namespace ember::detail::cpu {

DeferredGradient CpuBackend::reduce_by_id(const DeferredGradient& gradient) {
  const Groups groups = group(gradient.ids.unsqueeze(0), {gradient.rows}, gradient.skip);
  const GatherTask task = gather_for(gradient, groups);
  const Tensor sums =
      Tensor::empty({groups.offsets.numel(), task.table.size(1)}, task.table.dtype());
  gather_reduce(task.plan, task.table, sums);
  return DeferredGradient::reduced(gradient.rows, groups.keys.select(0, 0), sums);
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
  for (std::size_t i = 0; i < from.size(); ++i) copy(from[i], to[i]);
}

}  // namespace ember::detail::cpu
