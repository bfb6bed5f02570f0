#include "framework/autograd/window.hpp"

#include "framework/autograd/record.hpp"
#include "framework/backend/tensor_ops.hpp"

namespace ember::detail {

Window::Window(const State& view)
    : base_(view.base->value.tensor.layout()), view_(view.value.tensor.layout()) {
  view_.offset = view.value.tensor.numel() == 0 ? 0 : view_.offset - base_.offset;
}

Tensor Window::blank(const Variable& like) const {
  return Tensor::empty_strided(base_, like.dtype(), like.device());
}

Variable Window::view_of(const Variable& whole) const {
  Tensor source = value_of(whole).tensor;
  if (source.strides() != base_.strides) {
    source = blank(whole);
    copy_into(value_of(whole).tensor, source);
  }
  Variable part(source.view({view_.shape, view_.strides, source.layout().offset + view_.offset}));
  record_results<Variable>(
      "view", {&part, 1}, Aliasing::allow,
      wrt(whole, [window = *this](const Variable& g) { return window.embed(g); }));
  if (source.shares_storage(value_of(whole).tensor)) link_to_base(part, whole);
  return part;
}

Variable Window::embed(const Variable& part) const {
  // An expanded view shows an element many times, and those add up.
  Layout distinct = view_;
  for (int dim = 0; dim < distinct.shape.size(); ++dim) {
    if (distinct.strides[dim] == 0 && distinct.shape[dim] > 1) distinct.shape[dim] = 1;
  }
  const Tensor& values = value_of(part).tensor;
  const Tensor whole = blank(part);
  fill(whole, 0);
  copy_into(distinct.shape == view_.shape ? values : summed_to(values, distinct.shape),
            whole.view(distinct));
  return record("view_backward", Variable(whole),
                wrt(part, [window = *this](const Variable& g) { return window.view_of(g); }));
}

Variable Window::cleared(const Variable& whole) const {
  const Tensor rest = blank(whole);
  copy_into(value_of(whole).tensor, rest);
  fill(rest.view(view_), 0);
  return record("overwrite_backward", Variable(rest),
                wrt(whole, [window = *this](const Variable& g) { return window.cleared(g); }));
}

}  // namespace ember::detail
