#include "tests/conformance/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

namespace conformance {

using namespace ember;

namespace {

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure(message.str());
}

/// The size of the buffer that holds a tensor, its first element being a gap unless contiguous.
std::int64_t buffer_size(Shape shape, Layout layout) {
  if (layout == Layout::contiguous) return shape.numel();
  if (layout == Layout::scattered || shape.empty()) return 1 + 2 * shape.numel();
  shape[-1] += 3;
  return 1 + shape.numel();
}

Variable view_of(const Variable& buffer, const Shape& shape, Layout layout) {
  if (layout == Layout::contiguous) return buffer.reshape(shape);
  const Variable offset = buffer.slice(0, 1, buffer.numel());
  Shape base = shape;
  if (layout == Layout::padded && !shape.empty()) {
    base[-1] += 3;
    return offset.reshape(base).slice(-1, 0, shape[-1]);
  }
  std::ranges::reverse(base);
  base.push_back(2);
  Dims reversed;
  for (int dim = shape.size() - 1; dim >= 0; --dim) reversed.push_back(dim);
  return offset.reshape(base).select(-1, 0).permute(reversed);
}

/// Where `view_of` has the element with a row-major index, worked out without the library.
std::int64_t position_of(std::int64_t index, const Shape& shape, Layout layout) {
  if (layout == Layout::contiguous) return index;
  if (layout == Layout::padded && !shape.empty()) return 1 + index + index / shape[-1] * 3;
  std::int64_t reversed = 0;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    reversed = reversed * shape[dim] + index % shape[dim];
    index /= shape[dim];
  }
  return 1 + 2 * reversed;
}

Scalar gap_filler(DType dtype, std::int64_t position) {
  if (is_floating(dtype)) return std::numeric_limits<double>::quiet_NaN();
  return dtype == DType::boolean ? Scalar(position % 3 != 0) : Scalar(201);
}

template <class T>
Variable from_scalars(const std::vector<Scalar>& scalars) {
  std::vector<T> values(scalars.size());
  std::ranges::transform(scalars, values.begin(), &Scalar::to<T>);
  return from_values<T>(values);
}

template <class T>
std::vector<Scalar> to_scalars(const Variable& tensor) {
  const std::vector<T> values = tensor.to(dtype_of<T>).template to_vector<T>();
  return {values.begin(), values.end()};
}

std::vector<Scalar> elements_of(const Variable& tensor) {
  const Variable host = tensor.detach().to(Device::cpu());
  return is_floating(host.dtype()) ? to_scalars<double>(host) : to_scalars<std::int64_t>(host);
}

bool matches(Scalar got, Scalar expected, double tolerance) {
  if (!is_floating(got.dtype())) return got.to<std::int64_t>() == expected.to<std::int64_t>();
  const auto a = got.to<double>();
  const auto b = expected.to<double>();
  if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance * (1 + std::abs(b));
}

template <class T>
void expect_same(const std::string& what, const char* property, const T& got, const T& expected) {
  if (!(got == expected)) fail(what, " has ", property, " ", got, ", expected ", expected);
}

void expect_sparsity(const std::string& what, const Variable& got, const Value* facts) {
  if (got.is_sparse() != (facts != nullptr)) {
    fail(what, got.is_sparse() ? " is sparse, expected dense" : " is dense, expected sparse");
  }
  if (facts == nullptr) return;
  if (const Value* sparse_dim = facts->find("sparse_dim")) {
    expect_same<std::int64_t>(what, "sparse_dim", got.sparse_dim(), sparse_dim->integer());
  }
  if (const Value* nnz = facts->find("nnz"))
    expect_same<std::int64_t>(what, "nnz", got.nnz(), nnz->integer());
}

const std::vector<Value>& data_of(const Value& tensor) {
  const std::vector<Value>& data = tensor["data"].items;
  if (std::ssize(data) != Shape(tensor["shape"].integers()).numel()) {
    fail("the data of ", tensor.key, " does not fit its shape");
  }
  return data;
}

}  // namespace

Placed::Placed(const Value& tensor, const Environment& environment)
    : Placed(tensor, environment, true) {}

Placed Placed::room_for(const Value& tensor, Environment environment) {
  if (environment.layout == Layout::contiguous) environment.layout = Layout::padded;
  return {tensor, environment, false};
}

Placed::Placed(const Value& tensor, const Environment& environment, bool filled)
    : environment_(environment) {
  const DType dtype = environment.dtype_of(tensor);
  const Shape shape(tensor["shape"].integers());
  const std::vector<Value>& data = data_of(tensor);
  for (std::int64_t i = 0; i < buffer_size(shape, environment.layout); ++i)
    contents_.push_back(gap_filler(dtype, i));
  is_gap_.assign(contents_.size(), true);
  for (std::int64_t i = 0; i < std::ssize(data); ++i) {
    const std::int64_t position = position_of(i, shape, environment.layout);
    is_gap_[position] = false;
    if (filled) contents_[position] = data[i].number();
  }

  const Variable wide =
      is_floating(dtype) ? from_scalars<double>(contents_) : from_scalars<std::int64_t>(contents_);
  buffer_ = wide.to(dtype).to(environment.device);
  view_ = view_of(buffer_, shape, environment.layout).detach();
  contents_ = elements_of(buffer_);  // as the dtype has rounded them
}

void Placed::expect_unchanged(const std::string& what) const { expect_contents(what, false); }

void Placed::expect_updated(const std::string& what, const Value& expected) const {
  expect_equal(what, view_, expected, environment_);
  expect_contents(what, true);
}

void Placed::expect_contents(const std::string& what, bool gaps_only) const {
  const std::vector<Scalar> now = elements_of(buffer_);
  for (std::size_t i = 0; i < now.size(); ++i) {
    if ((is_gap_[i] || !gaps_only) && !matches(now[i], contents_[i], 0)) {
      fail(is_gap_[i] ? "a neighbour of " : "", what, " changed from ", to_string(contents_[i]),
           " to ", to_string(now[i]));
    }
  }
}

void expect_equal(const std::string& what, const Variable& got, const Value& expected,
                  const Environment& environment) {
  expect_sparsity(what, got, expected.find("sparse"));
  expect_same(what, "dtype", got.dtype(), environment.dtype_of(expected));
  expect_same(what, "shape", got.shape(), Shape(expected["shape"].integers()));
  expect_same(what, "device", got.device(), environment.device);

  const double tolerance = got.dtype() == DType::float64 ? 1e-9 : 1e-4;
  const std::vector<Scalar> values = elements_of(got.is_sparse() ? to_dense(got) : got);
  const std::vector<Value>& data = data_of(expected);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!matches(values[i], data[i].number(), tolerance)) {
      fail(what, " has ", to_string(values[i]), " at ", i, ", expected ",
           to_string(data[i].number()));
    }
  }
}

}  // namespace conformance
