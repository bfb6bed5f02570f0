#include "framework/autograd/zero_grad.hpp"

#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"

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
  leaf_of(parameter.state()).update_grad([](Variable& gradient) {
    if (gradient.is_sparse()) {
      gradient = zeros_for(value_of(gradient).signature());
    } else {
      rewrite(gradient, [](const Tensor& /*from*/, const Tensor& to) { fill(to, 0); });
    }
  });
}

void rewrite_grad(const Variable& parameter,
                  FunctionRef<void(const Tensor& from, const Tensor& to)> write) {
  leaf_of(parameter.state()).update_grad([&](Variable& gradient) { rewrite(gradient, write); });
}

}  // namespace ember::detail
