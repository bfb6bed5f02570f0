#include "framework/core/tensor/tensor.hpp"

#include <utility>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

Ref<Storage> storage_for(std::int64_t elements, const Shape& shape, DType dtype, Device device) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(elements, size_of(dtype), &bytes)) {
    fail("a {} tensor of shape {} has more bytes than a 64-bit integer can count", dtype, shape);
  }
  return Storage::allocate(bytes, device);
}

}  // namespace

Tensor::Tensor(Ref<Storage> storage, DType dtype, const Layout& layout)
    : storage_(std::move(storage)),
      layout_(layout),
      numel_(layout.shape.numel()),
      device_(storage_->device()),
      dtype_(dtype),
      contiguous_(layout.is_contiguous()) {}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  return {storage_for(shape.numel(), shape, dtype, device), dtype, Layout::contiguous(shape)};
}

Tensor Tensor::empty_strided(const Layout& layout, DType dtype, Device device) {
  return {storage_for(layout.reach(), layout.shape, dtype, device),
          dtype,
          {layout.shape, layout.strides, 0}};
}

Tensor Tensor::empty_like(DType dtype) const {
  if (!contiguous_) return empty(shape(), dtype, device_);
  Tensor result = *this;
  result.storage_ = storage_for(numel_, shape(), dtype, device_);
  result.layout_.offset = 0;
  result.dtype_ = dtype;
  return result;
}

bool Tensor::may_overlap(const Tensor& other) const {
  // Two borrowed storages can wrap the same memory, so addresses decide, not identity.
  const bool related =
      shares_storage(other) || storage_->is_borrowed() || other.storage_->is_borrowed();
  if (!related || numel_ == 0 || other.numel_ == 0) return false;
  const auto range = [](const Tensor& tensor) {
    const auto first = reinterpret_cast<std::uintptr_t>(tensor.address());
    return std::pair(first, first + static_cast<std::uintptr_t>(tensor.layout_.reach() *
                                                                size_of(tensor.dtype_)));
  };
  const auto [first, last] = range(*this);
  const auto [other_first, other_last] = range(other);
  return first < other_last && other_first < last;
}

bool Tensor::is_same_view(const Tensor& other) const {
  return address() == other.address() && dtype_ == other.dtype_ && shape() == other.shape() &&
         ((contiguous_ && other.contiguous_) || strides() == other.strides());
}

const Shard* Tensor::shard() const {
  const Shard* const marked = storage_->shard().get();
  return marked != nullptr && fills_own_storage() && dim() > 0 && size(0) == marked->own_rows()
             ? marked
             : nullptr;
}

Shape Tensor::unsharded_shape() const {
  Shape whole = shape();
  if (const Shard* const own = shard()) whole[0] = own->all_rows();
  return whole;
}

void Tensor::shard_like(const Tensor& other) const {
  if (other.shard() != nullptr) storage_->set_shard(other.storage_->shard());
}

}  // namespace ember::detail
