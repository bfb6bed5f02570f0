#include "framework/autograd/zero_grad.hpp"

#include "framework/autograd/accumulate.hpp"
#include "framework/backend/tensor_ops.hpp"

namespace ember::detail {

void zero_grad(const Variable& parameter, const ZeroGradOptions& options) {
  if (options.set_to_none || !parameter.grad().defined()) {
    parameter.set_grad({});
  } else if (parameter.grad().is_sparse()) {
    parameter.set_grad(Variable(SparseTensor::zeros(
        parameter.shape(), parameter.grad().sparse_dim(), parameter.dtype(), parameter.device())));
  } else {
    rewrite_grad(parameter, [](const Tensor& /*from*/, const Tensor& to) { fill(to, 0); });
  }
}

void rewrite_grad(const Variable& parameter,
                  FunctionRef<void(const Tensor& from, const Tensor& to)> write) {
  // The parameter lets go for a moment, so that its own hold does not count as sharing.
  const Variable gradient = parameter.grad();
  parameter.set_grad({});
  const bool in_place = !gradient.is_sparse() && is_expendable(gradient);
  parameter.set_grad(gradient);

  const Value& old = value_of(gradient);
  const Tensor elements = in_place ? old.tensor : old.tensor.empty_like(old.tensor.dtype());
  write(old.tensor, elements);
  parameter.set_grad(Variable(old.with(elements)));
}

}  // namespace ember::detail
