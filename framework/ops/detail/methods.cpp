// Variable's chainable methods, each a forward to the function of its name.

#include <utility>

#include "framework/core/fail.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/softmax.hpp"
#include "framework/ops/sort.hpp"
#include "framework/ops/views.hpp"

namespace ember {

Variable Variable::operator[](std::int64_t index) const { return ember::select(*this, 0, index); }
Variable Variable::select(std::int64_t dim, std::int64_t index) const {
  return ember::select(*this, dim, index);
}
Variable Variable::slice(std::int64_t dim, std::optional<std::int64_t> start,
                         std::optional<std::int64_t> end, std::int64_t step) const {
  return ember::slice(*this, dim, start, end, step);
}
Variable Variable::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  return ember::narrow(*this, dim, start, length);
}
Variable Variable::reshape(const Shape& shape) const { return ember::reshape(*this, shape); }
Variable Variable::view(const Shape& shape) const { return ember::view(*this, shape); }
Variable Variable::flatten(std::int64_t start_dim, std::int64_t end_dim) const {
  return ember::flatten(*this, start_dim, end_dim);
}
Variable Variable::squeeze() const { return ember::squeeze(*this); }
Variable Variable::squeeze(const Dims& dims) const { return ember::squeeze(*this, dims); }
Variable Variable::unsqueeze(std::int64_t dim) const { return ember::unsqueeze(*this, dim); }
Variable Variable::expand(const Shape& shape) const { return ember::expand(*this, shape); }
Variable Variable::permute(const Dims& dims) const { return ember::permute(*this, dims); }
Variable Variable::transpose(std::int64_t dim0, std::int64_t dim1) const {
  return ember::transpose(*this, dim0, dim1);
}
Variable Variable::sum() const { return ember::sum(*this); }
Variable Variable::sum(const Dims& dims) const { return ember::sum(*this, dims); }
Variable Variable::sum(const Dims& dims, const ReduceOptions& options) const {
  return ember::sum(*this, dims, options);
}
Variable Variable::mean() const { return ember::mean(*this); }
Variable Variable::mean(const Dims& dims) const { return ember::mean(*this, dims); }
Variable Variable::mean(const Dims& dims, const ReduceOptions& options) const {
  return ember::mean(*this, dims, options);
}
Variable Variable::argmax() const { return ember::argmax(*this); }
Variable Variable::argmax(std::int64_t dim) const { return ember::argmax(*this, dim); }
Variable Variable::matmul(const Variable& other) const { return ember::matmul(*this, other); }
Variable Variable::pow(Operand exponent) const { return ember::pow(*this, std::move(exponent)); }
Variable Variable::abs() const { return ember::abs(*this); }
Variable Variable::square() const { return ember::square(*this); }
Variable Variable::sqrt() const { return ember::sqrt(*this); }
Variable Variable::exp() const { return ember::exp(*this); }
Variable Variable::log() const { return ember::log(*this); }
Variable Variable::relu() const { return ember::relu(*this); }
Variable Variable::tanh() const { return ember::tanh(*this); }
Variable Variable::sigmoid() const { return ember::sigmoid(*this); }
Variable Variable::sin() const { return ember::sin(*this); }
Variable Variable::cos() const { return ember::cos(*this); }
Variable Variable::softmax(std::int64_t dim) const { return ember::softmax(*this, dim); }
Variable Variable::log_softmax(std::int64_t dim) const { return ember::log_softmax(*this, dim); }
Variable Variable::masked_fill(const Variable& mask, Scalar value) const {
  return ember::masked_fill(*this, mask, value);
}
Variable Variable::clamp(std::optional<Scalar> min, std::optional<Scalar> max) const {
  return ember::clamp(*this, min, max);
}
Variable Variable::clamp(const Variable& min, const Variable& max) const {
  return ember::clamp(*this, min, max);
}
Variable Variable::max() const { return ember::max(*this); }
ValuesAndIndices Variable::max(std::int64_t dim) const { return ember::max(*this, dim); }
ValuesAndIndices Variable::max(std::int64_t dim, const ExtremeOptions& options) const {
  return ember::max(*this, dim, options);
}
Variable Variable::min() const { return ember::min(*this); }
ValuesAndIndices Variable::min(std::int64_t dim) const { return ember::min(*this, dim); }
ValuesAndIndices Variable::min(std::int64_t dim, const ExtremeOptions& options) const {
  return ember::min(*this, dim, options);
}
Variable Variable::any() const { return ember::any(*this); }
Variable Variable::any(const Dims& dims) const { return ember::any(*this, dims); }
Variable Variable::any(const Dims& dims, const ReduceOptions& options) const {
  return ember::any(*this, dims, options);
}
Variable Variable::all() const { return ember::all(*this); }
Variable Variable::all(const Dims& dims) const { return ember::all(*this, dims); }
Variable Variable::all(const Dims& dims, const ReduceOptions& options) const {
  return ember::all(*this, dims, options);
}
Variable Variable::gather(std::int64_t dim, const Variable& index) const {
  return ember::gather(*this, dim, index);
}
ValuesAndIndices Variable::topk(std::int64_t k, std::int64_t dim) const {
  return ember::topk(*this, k, dim);
}
ValuesAndIndices Variable::topk(std::int64_t k, std::int64_t dim,
                                const TopkOptions& options) const {
  return ember::topk(*this, k, dim, options);
}
Variable Variable::cumsum(std::int64_t dim) const { return ember::cumsum(*this, dim); }
Variable Variable::cumsum(std::int64_t dim, const CumsumOptions& options) const {
  return ember::cumsum(*this, dim, options);
}
Variables Variable::chunk(std::int64_t chunks, std::int64_t dim) const {
  return ember::chunk(*this, chunks, dim);
}
Variables Variable::split(std::int64_t size, std::int64_t dim) const {
  return ember::split(*this, size, dim);
}
Variables Variable::split(const std::vector<std::int64_t>& sizes, std::int64_t dim) const {
  return ember::split(*this, sizes, dim);
}
Variable Variable::repeat(const Shape& repeats) const { return ember::repeat(*this, repeats); }

Variable Variable::expand_as(const Variable& other) const { return expand(other.shape()); }
Variable Variable::type_as(const Variable& other) const {
  return to(other.device(), other.dtype());
}

// The narrower elements cross the bus.
Variable Variable::to(Device device, DType dtype) const {
  return size_of(dtype) < size_of(this->dtype()) ? to(dtype).to(device) : to(device).to(dtype);
}

Variable Variable::new_zeros(const Shape& shape) const { return new_zeros(shape, {}); }
Variable Variable::new_zeros(const Shape& shape, const TensorOptions& options) const {
  return zeros(shape, {options.dtype.value_or(dtype()), options.device.value_or(device()),
                       options.requires_grad});
}

Variable Variable::t() const {
  if (dim() > 2)
    fail("t: expected at most 2 dimensions, but the shape is {}; use transpose", shape());
  return transpose(0, -1);
}

}  // namespace ember
