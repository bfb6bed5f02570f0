#include "framework/ops/detail/result.hpp"

#include <utility>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

Result::Result(const char* operation, const Variable& out, const Shape& shape, DType dtype,
               Device device)
    : operation_(operation), out_(out), shape_(shape), dtype_(dtype), device_(device) {
  if (!out.defined()) return;
  const Tensor& target = dense(operation, out);
  if (target.shape() != shape)
    fail("{}: out has shape {}, but the result has shape {}", operation, target.shape(), shape);
  if (!can_cast(dtype, target.dtype()))
    fail("{}: a {} result cannot be written to an out of {}", operation, dtype, target.dtype());
  if (target.device() != device)
    fail("{}: out is on {}, but the result is on {}", operation, target.device(), device);
  if (write_is_recorded(out))
    fail("{}: out records no gradient, but requires one; use copy_, or NoGrad", operation);
  check_writable(operation, target);
  direct_ = target.dtype() == dtype;
}

void Result::reads(const Variable& input, InPlace in_place) {
  if (!out_.defined() || !input.defined()) return;
  if (is_grad_enabled() && input.requires_grad() && is_floating(dtype_)) {
    fail("{}: out records no gradient, but an input requires one; leave out `out`, or use NoGrad",
         operation_);
  }
  const Tensor& target = value_of(out_).tensor;
  const Tensor& source = value_of(input).tensor;
  if (source.may_overlap(target) && !(in_place == InPlace::yes && source.is_same_view(target)))
    direct_ = false;
}

const Tensor& Result::tensor() {
  if (direct_) return value_of(out_).tensor;
  if (!tensor_.defined())
    tensor_ =
        with_error_context(operation_, [&] { return Tensor::empty(shape_, dtype_, device_); });
  return tensor_;
}

Variable Result::finish() {
  if (!out_.defined()) return Variable(std::move(tensor_));
  const Tensor& target = value_of(out_).tensor;
  target.storage().bump_version();
  if (!direct_) copy_into(tensor_, target);
  return out_;
}

Variable deliver(const char* operation, Variable value, const Variable& out) {
  if (!out.defined()) return value;
  Result result(operation, out, value.shape(), value.dtype(), value.device());
  result.reads(value);
  copy_into(dense(operation, value), result.tensor());
  return result.finish();
}

}  // namespace ember::detail
