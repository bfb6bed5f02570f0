// Variable's chainable methods, each a forward to the function of its name.

#include <utility>

#include "framework/core/fail.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"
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

Variable Variable::t() const {
  if (dim() > 2)
    fail("t: expected at most 2 dimensions, but the shape is {}; use transpose", shape());
  return transpose(0, -1);
}

}  // namespace ember
