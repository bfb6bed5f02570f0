#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "framework/core/device.hpp"
#include "framework/core/dtype.hpp"
#include "framework/core/tensor/layout.hpp"
#include "framework/core/tensor/storage.hpp"

namespace ember::detail {

/// A strided view of a Storage: what kernels read and write. It knows nothing of gradients, and
/// like a pointer it gives write access even when const.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Ref<Storage> storage, DType dtype, const Layout& layout);

  /// Contiguous and uninitialised.
  [[nodiscard]] static Tensor empty(const Shape& shape, DType dtype, Device device = {});
  /// Uninitialised, with the given strides.
  [[nodiscard]] static Tensor empty_strided(const Layout& layout, DType dtype, Device device);
  /// Contiguous and uninitialised, with this tensor's shape and device.
  [[nodiscard]] Tensor empty_like(DType dtype) const;

  [[nodiscard]] bool defined() const { return static_cast<bool>(storage_); }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Shape& shape() const { return layout_.shape; }
  [[nodiscard]] const Strides& strides() const { return layout_.strides; }
  [[nodiscard]] int dim() const { return layout_.shape.size(); }
  [[nodiscard]] std::int64_t size(int dim) const { return layout_.shape[dim]; }
  [[nodiscard]] std::int64_t stride(int dim) const { return layout_.strides[dim]; }
  [[nodiscard]] std::int64_t numel() const { return numel_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_contiguous() const { return contiguous_; }
  [[nodiscard]] Storage& storage() const { return *storage_; }

  /// The first element, in the device's address space, for reading.
  [[nodiscard]] const std::byte* address() const {
    return storage_->data() + layout_.offset * size_of(dtype_);
  }
  /// The same for writing, so the storage forgets its `known_values`: no kernel can fail to.
  [[nodiscard]] std::byte* bytes() const {
    if (device_.is_cuda()) [[unlikely]]
      storage_->forget_values();
    return const_cast<std::byte*>(address());
  }
  /// `address` for a const `T`, and otherwise `bytes`.
  template <class T>
  [[nodiscard]] T* data() const {
    if constexpr (std::is_const_v<T>) {
      return reinterpret_cast<T*>(address());
    } else {
      return reinterpret_cast<T*>(bytes());
    }
  }
  /// As `data`, but null for an undefined tensor.
  template <class T>
  [[nodiscard]] T* data_or_null() const {
    return defined() ? data<T>() : nullptr;
  }

  /// Another view of the same storage; see Layout for the rest.
  [[nodiscard]] Tensor view(const Layout& layout) const { return {storage_, dtype_, layout}; }
  [[nodiscard]] Tensor transpose(int dim0, int dim1) const {
    return view(layout_.transpose(dim0, dim1));
  }
  [[nodiscard]] Tensor narrow(int dim, std::int64_t start, std::int64_t length) const {
    return view(layout_.slice(dim, start, length));
  }
  [[nodiscard]] Tensor select(int dim, std::int64_t index) const {
    return view(layout_.select(dim, index));
  }
  [[nodiscard]] Tensor unsqueeze(int dim) const { return view(layout_.unsqueeze(dim)); }
  [[nodiscard]] Tensor expand(const Shape& shape) const { return view(layout_.expand(shape)); }

  [[nodiscard]] bool shares_storage(const Tensor& other) const {
    return storage_ == other.storage_;
  }
  /// Whether the two may have an element in common. It may give false positives.
  [[nodiscard]] bool may_overlap(const Tensor& other) const;
  /// Whether both name the same elements in the same order.
  [[nodiscard]] bool is_same_view(const Tensor& other) const;
  /// Whether the tensor is contiguous and all of a storage that Ember allocated.
  [[nodiscard]] bool fills_own_storage() const {
    return contiguous_ && !storage_->is_borrowed() && storage_->bytes() == numel_ * size_of(dtype_);
  }

  /// Null, unless the tensor is one rank's rows of a larger one.
  [[nodiscard]] const Shard* shard() const;
  /// The shape of that larger tensor, or else its own.
  [[nodiscard]] Shape unsharded_shape() const;
  /// Marks a new tensor as holding the same rows as `other`, if that is a shard.
  void shard_like(const Tensor& other) const;

 private:
  Ref<Storage> storage_;
  Layout layout_;
  std::int64_t numel_ = 0;
  Device device_;
  DType dtype_ = DType::float32;
  bool contiguous_ = true;
};

}  // namespace ember::detail
