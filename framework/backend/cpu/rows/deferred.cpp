// Kernels on deferred gradients. The host knows how many ids are distinct, so nothing is padded.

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
  const DimSet all = DimSet::all(elements.dim());
  reduce({Reduce::Kind::norm, order}, elements, all,
         reshaped(out, all.reduce(elements.shape(), true)));
}

void CpuBackend::copy_all(std::span<const Tensor> from, std::span<const Tensor> to) {
  for (std::size_t i = 0; i < from.size(); ++i) copy(from[i], to[i]);
}

}  // namespace ember::detail::cpu
