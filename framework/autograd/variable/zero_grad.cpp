#include "framework/autograd/zero_grad.hpp"

#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

namespace ember::detail {
namespace {

void rewrite(Variable& gradient, FunctionRef<void(const Tensor&, const Tensor&)> write) {
  if (gradient.is_sparse()) gradient = Variable(coalesced(value_of(gradient).sparse()));
  const bool in_place = can_steal_buffer(gradient);
  const Value& old = value_of(gradient);
  const Tensor elements = in_place ? old.tensor : old.tensor.empty_like(old.tensor.dtype());
  write(old.tensor, elements);
  gradient = Variable(old.with(elements));
}

}  // namespace

void zero_grad(const Variable& parameter, const ZeroGradOptions& options) {
  if (options.set_to_none) return parameter.set_grad({});
  leaf_of(parameter.state()).update_grad([&](GradientSum& sum) {
    if (sum.is_deferred()) {
      sum = GradientSum(Variable(
          SparseTensor::zeros(parameter.shape(), 1, parameter.dtype(), parameter.device())));
    } else if (Variable& gradient = sum.total(); gradient.is_sparse()) {
      gradient = zeros_for(value_of(gradient).signature());
    } else {
      rewrite(gradient, [](const Tensor& /*from*/, const Tensor& to) { fill(to, 0); });
    }
  });
}

void rewrite_grad(const Variable& parameter,
                  FunctionRef<void(const Tensor& from, const Tensor& to)> write) {
  leaf_of(parameter.state()).update_grad([&](GradientSum& sum) {
    DeferredGradient* const deferred = sum.deferred();
    if (deferred == nullptr) return rewrite(sum.total(), write);
    *deferred = reduced(*deferred);
    const Tensor& old = deferred->upstream;
    const Tensor values = old.storage().owners() == 1 ? old : old.empty_like(old.dtype());
    write(old, values);
    deferred->upstream = values;
  });
}

}  // namespace ember::detail
