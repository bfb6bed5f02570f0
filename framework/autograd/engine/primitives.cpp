#include "framework/autograd/engine/primitives.hpp"

#include "framework/autograd/record.hpp"
#include "framework/autograd/variable/view_region.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// The sparse algebra may hand back an operand's values, but a result must be free to change.
Tensor unaliased(const Tensor& result, const Variable& a, const Variable& b) {
  const bool shared =
      result.shares_storage(value_of(a).tensor) || result.shares_storage(value_of(b).tensor);
  return shared ? copied(result) : result;
}

Value sum_of(const Value& a, const Value& b) {
  if (a.is_sparse() && b.is_sparse()) return sum_of(a.sparse(), b.sparse());
  if (a.is_sparse()) return sum_of(b, a);
  Tensor total = a.tensor.empty_like(a.tensor.dtype());
  if (b.is_sparse()) {
    copy_into(a.tensor, total);
    add_into(total, b.sparse());
  } else {
    map_into(total, Map::add, {a.tensor, b.tensor});
  }
  return total;
}

}  // namespace

Variable copy_of(const Variable& x) {
  const ProfileOperation profiled("clone");
  const Value& value = value_of(x);
  return record("clone", Variable(value.with(copied(value.tensor))),
                wrt(x, identity_rule).takes_sparse());
}

Variable cast(const Variable& x, DType dtype, Device device) {
  if (x.dtype() == dtype && x.device() == device) return x;
  if (x.is_sparse() && !is_floating(dtype))
    fail("to: a sparse Variable holds only floats, not {}; call to_dense first", dtype);
  const ProfileOperation profiled("to");
  // Converting is not linear, so repeated entries are added up first.
  Value value = x.is_sparse() ? coalesced(value_of(x).sparse()) : value_of(x);
  value.tensor = on_device(converted(value.tensor, dtype), device);
  value.tensor.shard_like(value_of(x).tensor);
  if (value.is_sparse() && x.device() != device) {
    value.pattern =
        make_ref<Pattern>(value.shape(), on_device(value.pattern->indices, device), true);
  }
  const auto back = [home = x.device()](const Variable& g) { return cast(g, g.dtype(), home); };
  return record("to", Variable(std::move(value)), wrt(x, back).takes_sparse());
}

Variable plus(const Variable& a, const Variable& b) {
  const Value total = sum_of(value_of(a), value_of(b));
  return record("add", Variable(total.with(unaliased(total.tensor, a, b))),
                wrt(a, identity_rule).takes_sparse(), wrt(b, identity_rule).takes_sparse());
}

Variable sum_to(const Variable& x, const Shape& shape) {
  return record("sum_to", Variable(summed_to(value_of(x).tensor, shape)),
                wrt(x, [from = x.shape()](const Variable& g) { return broadcast_to(g, from); }));
}

Variable broadcast_to(const Variable& x, const Shape& shape) {
  const auto locate = [shape](const Shape& from) {
    return ViewRegion(Layout::contiguous(from), Layout::contiguous(from).expand(shape));
  };
  return record_view("expand", x, value_of(x).tensor.layout().expand(shape),
                     ViewDerivative(x, locate, identity_rule));
}

Variable densify(const Variable& x) {
  if (!x.is_sparse()) return x;
  const ProfileOperation profiled("to_dense");
  return record("to_dense", Variable(densified(value_of(x).sparse())),
                wrt(x, identity_rule).takes_sparse());
}

Variable assemble(const Ref<Pattern>& pattern, const Variable& values) {
  return record("sparse_coo", Variable(SparseTensor{pattern, contiguous(value_of(values).tensor)}),
                wrt(values, sample, pattern));
}

Variable sample(const Variable& x, const Ref<Pattern>& pattern) {
  const Value& value = value_of(x);
  const auto back = [](const Variable& g, const Ref<Pattern>& entries) {
    return assemble(entries, g);
  };
  return record("values",
                Variable(value.is_sparse() ? sampled(value.sparse(), pattern)
                                           : sampled(value.tensor, *pattern)),
                wrt(x, back, pattern));
}

Variable zeros_for(const Signature& signature) {
  const auto& [shape, pattern, dtype, device] = signature;
  if (pattern) return Variable(SparseTensor::zeros(shape, pattern->sparse_dim(), dtype, device));
  return Variable(filled(shape, 0, dtype, device));
}

bool holds_nan(const Variable& x) {
  if (!x.defined() || !is_floating(x.dtype())) return false;
  // Repeated entries may be opposite infinities.
  const Tensor elements =
      x.is_sparse() ? coalesced(value_of(x).sparse()).values : value_of(x).tensor;
  const Tensor flags = elements.empty_like(elements.dtype());
  map_into(flags, Map::isnan, {elements});
  return read_scalar(summed_to(flags, {})).to<bool>();
}

}  // namespace ember::detail
