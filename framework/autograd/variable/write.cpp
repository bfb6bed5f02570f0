#include "framework/autograd/variable/write.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/variable/view_region.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail {
namespace {

Variable base_of(const Variable& target) {
  return target.state().base ? Variable(target.state().base) : target;
}

/// A view that was made under NoGrad becomes its own base once nothing else can reach the old one.
/// Many results are such views without the caller knowing, those of `reshape` for example.
void outlive_base(State& target) {
  if (target.base && !target.follows_base && target.base->owners() == 1) target.base = {};
}

void check_recordable(const char* operation, const Variable& target) {
  const Variable base = base_of(target);
  const bool is_view = !base.is_same(target);
  if (base.requires_grad() && base.is_leaf()) {
    fail(
        "{}: the target is {}a leaf that requires a gradient; change it under NoGrad, or change a "
        "clone()",
        operation, is_view ? "a view of " : "");
  }
  if (is_view && !target.state().follows_base) {
    fail(
        "{}: the target is a view that was made under NoGrad, so a write to it cannot be recorded; "
        "make the view again",
        operation);
  }
  check_writable(operation, value_of(base).tensor);
}

void check_source(const char* operation, const Variable& target, const Variable& source,
                  OldValue old) {
  if (!target.defined() || !source.defined() || !target.is_sparse()) {
    check_writable(operation, dense(operation, target));
    (void)dense(operation, source);
  } else if (!source.is_sparse() && old == OldValue::discarded) {
    fail(
        "{}: a dense value cannot be written into a sparse Variable; call to_dense on the target "
        "first",
        operation);
  }
  if (target.is_sparse() ? source.shape() != target.shape()
                         : !broadcasts_to(source.shape(), target.shape())) {
    fail("{}: a value of shape {} does not fit a target of shape {}", operation, source.shape(),
         target.shape());
  }
}

void overwrite(const Variable& target, const Value& source) {
  const Value& value = value_of(target);
  if (value.is_sparse()) {
    target.state().value = source.with(copied(source.tensor));
    return;
  }
  value.tensor.storage().bump_version();
  if (source.tensor.is_same_view(value.tensor)) return;
  copy_into(source.tensor.may_overlap(value.tensor) ? copied(source.tensor) : source.tensor,
            value.tensor);
}

/// A stand-in for the base as it will be after the write, recorded.
Variable record_write(const char* operation, const Variable& target, const Variable& source,
                      OldValue old) {
  const Variable base = base_of(target);
  Variable after = (target.is_sparse() ? source : base).detach();
  if (base.is_same(target)) {
    const Variable discarded = old == OldValue::discarded ? base : Variable();
    const auto zero = [](const Variable& g) { return zeros_for(value_of(g).signature()); };
    record_results<Variable>(operation, {&after, 1}, Aliasing::allow,
                             wrt(discarded, zero).takes_sparse(),
                             wrt(source, identity_rule).takes_sparse());
  } else {
    const ViewRegion region(target.state());
    const auto split = [region](const Variable& g, const std::vector<bool>& wanted) {
      // A copy, so that the rest can stay where it is.
      const Variable of_source = wanted[1] ? copy_of(region.view_of(g)) : Variable();
      return Variables{wanted[0] ? region.cleared(g) : Variable(), of_source};
    };
    record_results<Variable>(operation, {&after, 1}, Aliasing::allow,
                             wrt_all({base, source}, split, wanted_inputs));
  }
  return after;
}

}  // namespace

bool write_is_recorded(const Variable& target) {
  return is_grad_enabled() && base_of(target).requires_grad();
}

bool write_is_recorded(const Variable& target, const Variable& source) {
  return write_is_recorded(target) ||
         (is_grad_enabled() && source.requires_grad() && is_floating(target.dtype()));
}

void check_writable(const char* operation, const Tensor& target) {
  target.storage().check_unsealed();
  if (!target.is_contiguous() && target.layout().overlaps_itself()) {
    fail(
        "{}: the target, of shape {} and strides {}, has several elements at one address; write to "
        "a clone()",
        operation, target.shape(), target.strides());
  }
}

void write(const char* operation, const Variable& target, const Variable& source, OldValue old) {
  const ProfileOperation profiled(operation);
  check_source(operation, target, source, old);
  if (is_grad_enabled()) outlive_base(target.state());
  const bool recorded = write_is_recorded(target, source);
  if (recorded) check_recordable(operation, target);
  const Variable incoming =
      cast(source, target.is_sparse() ? target.dtype() : source.dtype(), target.device());
  if (anomaly_enabled && !value_of(incoming).tensor.is_same_view(value_of(target).tensor))
    check_results(operation, {&incoming, 1});

  const Variable after = recorded ? record_write(operation, target, incoming, old) : Variable();
  overwrite(target, value_of(incoming));
  if (recorded) base_of(target).state().move_to(after.state().edge);
}

}  // namespace ember::detail
