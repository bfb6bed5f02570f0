#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

void copy_into(const Tensor& from, const Tensor& to) {
  backend_for(to.device().is_cpu() ? from : to).copy(from, to);
}

void fill(const Tensor& tensor, Scalar value) { map_into(tensor, Map::identity, {value}); }

Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device) {
  Tensor result = Tensor::empty(shape, dtype, device);
  fill(result, value);
  return result;
}

namespace {

Tensor copied_as(const Tensor& tensor, DType dtype, Device device) {
  Tensor result = Tensor::empty(tensor.shape(), dtype, device);
  copy_into(tensor, result);
  return result;
}

}  // namespace

Tensor copied(const Tensor& tensor) { return copied_as(tensor, tensor.dtype(), tensor.device()); }

Tensor contiguous(const Tensor& tensor) { return tensor.is_contiguous() ? tensor : copied(tensor); }

Tensor contiguous(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? contiguous(tensor) : copied_as(tensor, dtype, tensor.device());
}

Tensor converted(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : copied_as(tensor, dtype, tensor.device());
}

Tensor on_device(const Tensor& tensor, Device device) {
  return tensor.device() == device ? tensor : copied_as(tensor, tensor.dtype(), device);
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  if (const auto layout = tensor.layout().reshape(shape)) return tensor.view(*layout);
  return copied(tensor).view(Layout::contiguous(shape));
}

void map_into(const Tensor& out, Map map, std::initializer_list<MapInput> inputs) {
  backend_for(out).map(map, out.dtype(), {inputs.begin(), inputs.size()}, out);
}

Tensor summed_to(const Tensor& tensor, const Shape& shape) {
  Tensor result = Tensor::empty(shape, tensor.dtype(), tensor.device());
  Layout kept = result.layout();
  while (kept.shape.size() < tensor.dim()) kept = kept.unsqueeze(0);
  DimSet dims;
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (kept.shape[dim] != tensor.size(dim)) dims.insert(dim);
  }
  backend_for(tensor).reduce({.kind = Reduce::Kind::sum}, tensor, dims, result.view(kept));
  return result;
}

Tensor iota_tensor(std::int64_t count, Device device) {
  Tensor result = Tensor::empty({count}, DType::int64, device);
  backend_for(device).arange(0, 1, result);
  return result;
}

Tensor take_rows(const Tensor& table, const Tensor& rows) {
  Tensor result = Tensor::empty({rows.numel(), table.size(1)}, table.dtype(), table.device());
  backend_for(table).gather_reduce({.slots = rows.numel(), .rows = rows}, table, result);
  return result;
}

Scalar read_scalar(const Tensor& tensor) { return backend_for(tensor).read(tensor); }

Scalar Backend::read(const Tensor& tensor) {
  const Tensor host = on_device(tensor, Device::cpu());
  return dispatch(host.dtype(), [&]<class T>() { return Scalar(Widened<T>{*host.data<T>()}); });
}

}  // namespace ember::detail
