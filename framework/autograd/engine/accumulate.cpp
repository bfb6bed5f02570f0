#include "framework/autograd/engine/accumulate.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

bool can_add_in_place(const Variable& total, const Variable& term) {
  return !total.is_sparse() && can_steal_buffer(total) &&
         !(is_grad_enabled() && term.requires_grad());
}

Variable add_in_place(Variable& total, const Variable& term) {
  const Tensor& elements = value_of(total).tensor;
  if (term.is_sparse()) {
    add_into(elements, value_of(term).sparse());
  } else {
    map_into(elements, Map::add, {elements, value_of(term).tensor});
  }
  return std::move(total);
}

}  // namespace

bool is_sole_owner(const Variable& gradient) {
  const State& state = gradient.state();
  const Tensor& elements = state.value.tensor;
  const bool sole_view = state.base && state.base->owners() == 1;
  return state.owners() == 1 && elements.fills_own_storage() &&
         elements.storage().owners() == (sole_view ? 2 : 1);
}

bool can_steal_buffer(const Variable& gradient) {
  return !gradient.requires_grad() && is_sole_owner(gradient);
}

Variable unshared(Variable gradient) {
  return can_steal_buffer(gradient) ? std::move(gradient) : copy_of(gradient);
}

Variable accumulate(Variable& a, Variable& b) {
  if (can_add_in_place(a, b)) return add_in_place(a, b);
  if (can_add_in_place(b, a)) return add_in_place(b, a);
  return plus(a, b);
}

Variable conform(Variable gradient, const Signature& value, std::string_view source) {
  if (!is_floating(gradient.dtype()) || gradient.device() != value.device) {
    fail("backward: {} gave a gradient that is {} on {}, for a value that is {} on {}", source,
         gradient.dtype(), gradient.device(), value.dtype, value.device);
  }
  if (const Shape& shape = value_of(gradient).shape(); shape != value.shape) {
    if (!broadcasts_to(value.shape, shape)) {
      fail("backward: {} gave a gradient of shape {} for a value of shape {}", source, shape,
           value.shape);
    }
    gradient = sum_to(densify(gradient), value.shape);
  }
  if (value.pattern && (value_of(gradient).pattern != value.pattern || !value.pattern->coalesced)) {
    const Ref<Pattern> pattern = distinct(value.pattern);
    gradient = assemble(pattern, sample(gradient, pattern));
  }
  if (gradient.dtype() != value.dtype) gradient = cast(gradient, value.dtype, value.device);
  return gradient;
}

}  // namespace ember::detail
