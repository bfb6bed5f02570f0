#include "framework/autograd/variable.hpp"

#include <utility>

#include "framework/autograd/engine.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"

namespace ember {

using namespace detail;

namespace {

const Pattern& pattern_of(const char* operation, const Variable& variable) {
  if (!variable.is_sparse())
    fail("{}: expected a sparse Variable, but got a dense one of shape {}", operation,
         variable.shape());
  return *value_of(variable).pattern;
}

const Edge& edge_to_watch(const char* operation, const Variable& variable) {
  if (!variable.requires_grad()) fail("{}: the Variable does not require a gradient", operation);
  return variable.state().current_edge();
}

}  // namespace

void Variable::refuse_undefined() {
  fail(
      "the Variable is undefined: it was never assigned, was moved from, or is a grad() that "
      "backward has not reached");
}

void detail::refuse_as_dense(const char* operation, const Variable& variable) {
  if (!variable.defined()) fail("{}: an argument is an undefined Variable", operation);
  fail(
      "{}: there is no sparse form of this operation; call to_dense on the argument of shape {} "
      "first",
      operation, variable.shape());
}

void detail::check_same_device(const char* operation, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device())
    fail("{}: expected arguments on one device, but got {} and {}", operation, a.device(),
         b.device());
}

bool detail::holds(const Variable& condition) {
  return read_scalar(value_of(condition).tensor).to<bool>();
}

Variable Variable::detach() const { return Variable(value_of(*this)); }

Strides Variable::strides() const { return dense("strides", *this).strides(); }

std::int64_t Variable::nnz() const { return pattern_of("nnz", *this).nnz(); }

bool Variable::is_coalesced() const { return pattern_of("is_coalesced", *this).coalesced; }

Scalar Variable::only_element() const {
  const Tensor& tensor = dense("item", *this);
  if (tensor.numel() != 1) fail("item: expected one element, but the shape is {}", tensor.shape());
  refuse_capture("reads a value with item");
  return read_scalar(tensor);
}

Tensor Variable::host_elements(DType dtype) const {
  refuse_capture("reads values with to_vector");
  return detail::contiguous(on_device(dense("to_vector", *this), Device::cpu()), dtype);
}

const Tensor& Variable::raw_elements(const char* operation, DType dtype, bool contiguous) const {
  const Tensor& tensor = dense(operation, *this);
  if (is_grad_enabled() && requires_grad()) {
    fail(
        "{}: raw access to a Variable that is being recorded would cut its gradient; use detach() "
        "or NoGrad",
        operation);
  }
  if (tensor.dtype() != dtype)
    fail("{}: asked for {} elements, but the Variable holds {}", operation, dtype, tensor.dtype());
  if (!tensor.device().is_cpu())
    fail("{}: the Variable is on {}, not on the CPU", operation, tensor.device());
  if (contiguous && !tensor.is_contiguous()) {
    fail("{}: shape {} with strides {} is not contiguous; call contiguous() first", operation,
         tensor.shape(), tensor.strides());
  }
  refuse_capture("uses raw memory, through a span or an accessor");
  return tensor;
}

bool Variable::is_leaf() const {
  return !requires_grad() || state().current_edge().node == state().leaf;
}

const Variable& Variable::requires_grad_(bool wanted) const& {
  if (is_floating(value_of(*this).tensor.dtype()) && is_leaf())
    leaf_of(state()).is_frozen = !wanted;
  if (wanted == requires_grad()) return *this;
  if (!is_leaf())
    fail("requires_grad_: only a leaf can be frozen; use detach() for the result of an operation");
  if (!is_floating(dtype()))
    fail("requires_grad_: only float Variables have gradients, but this one is {}", dtype());

  State& own = state();
  own.follows_base = false;
  own.base = {};
  const std::uint64_t epoch = own.epoch;
  own.move_to({wanted ? Ref<Node>::share(&leaf_of(own)) : Ref<Node>()});
  // A view cannot be traced to elements that share an address, so older views stay as they were.
  if (own.value.tensor.layout().overlaps_itself()) own.epoch = epoch;
  return *this;
}

void Variable::backward(const BackwardOptions& options) const { backward(Variable(), options); }

void Variable::backward(const Variable& gradient, const BackwardOptions& options) const {
  run_backward({this, 1}, {&gradient, 1}, options);
}

Variable Variable::grad() const {
  if (capture_listener != nullptr) capture_listener->on_grad(state(), false);
  return state().leaf ? leaf_of(state()).grad() : Variable();
}

void Variable::set_grad(const Variable& gradient) const {
  if (gradient.defined()) {
    if (gradient.shape() != shape() || gradient.dtype() != dtype() ||
        gradient.device() != device()) {
      fail("set_grad: expected {} {} on {}, but got {} {} on {}", dtype(), shape(), device(),
           gradient.dtype(), gradient.shape(), gradient.device());
    }
    if (is_same(gradient)) fail("set_grad: a Variable cannot be its own gradient");
  }
  leaf_of(state()).set_grad(GradientSum(gradient));
}

void Variable::retain_grad() const {
  const Edge& edge = edge_to_watch("retain_grad", *this);
  if (!is_leaf())
    edge.node->ensure_hooks().add_retainer(edge.output, Ref<Node>::share(&leaf_of(state())));
}

HookHandle Variable::add_hook(std::function<Variable(const Variable&)> hook) const {
  const Edge& edge = edge_to_watch("register_hook", *this);
  Hooks& hooks = edge.node->ensure_hooks();
  return {hooks, hooks.add(edge.output, std::move(hook))};
}

HookHandle Variable::register_post_accumulate_grad_hook(
    std::function<void(const Variable&)> hook) const {
  const Edge& edge = edge_to_watch("register_post_accumulate_grad_hook", *this);
  if (!is_leaf())
    fail("register_post_accumulate_grad_hook: the Variable is no leaf, but the result of {}",
         edge.node->name);
  Hooks& hooks = edge.node->ensure_hooks();
  return {hooks,
          hooks.add(Hooks::after_accumulation, [hook = std::move(hook)](const Variable& leaf) {
            hook(leaf);
            return Variable();
          })};
}

Variable Variable::clone() const {
  Variable copy = copy_of(*this);
  value_of(copy).tensor.shard_like(value_of(*this).tensor);
  return copy;
}

Variable Variable::contiguous() const {
  return dense("contiguous", *this).is_contiguous() ? *this : clone();
}

Variable Variable::to(DType dtype) const { return cast(*this, dtype, device()); }

Variable Variable::to(Device device) const { return cast(*this, dtype(), device); }

const Variable& Variable::copy_(const Variable& source) const& {
  write("copy_", *this, source);
  return *this;
}

const Variable& Variable::fill_(Scalar value) const& {
  (void)dense("fill_", *this);
  if (!value.fits(dtype())) fail("fill_: {} is outside the range of {}", value, dtype());
  write("fill_", *this, Variable(filled({}, value, dtype(), device())));
  return *this;
}

const Variable& Variable::zero_() const& {
  write(
      "zero_", *this,
      zeros_for(is_sparse() ? value_of(*this).signature() : Signature{{}, {}, dtype(), device()}));
  return *this;
}

}  // namespace ember
