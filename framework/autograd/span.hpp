#pragma once

#include <cstdint>
#include <type_traits>

#include "framework/core/tensor/tensor.hpp"

namespace ember {
namespace detail {

/// Keeps a storage alive for raw access, and counts as one of its writers if that access may write.
class AccessGuard {
 public:
  AccessGuard(Storage& storage, bool writes)
      : storage_(Ref<Storage>::share(&storage)), writes_(writes) {
    if (!writes) return;
    storage.bump_version();
    storage.count_writers(1);
  }
  AccessGuard(const AccessGuard& other) : storage_(other.storage_), writes_(other.writes_) {
    if (writes_) storage_->count_writers(1);
  }
  AccessGuard& operator=(AccessGuard other) noexcept {
    std::swap(storage_, other.storage_);
    std::swap(writes_, other.writes_);
    return *this;
  }
  ~AccessGuard() {
    if (writes_) storage_->count_writers(-1);
  }

 private:
  Ref<Storage> storage_;
  bool writes_;
};

}  // namespace detail

/// The elements of a contiguous Variable, for loops of your own. It keeps them alive. Indices are
/// not checked. `T` is const for reading.
template <class T>
class Span {
 public:
  explicit Span(const detail::Tensor& tensor)
      : guard_(tensor.storage(), !std::is_const_v<T>),
        data_(tensor.data<T>()),
        size_(tensor.numel()) {}

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* begin() const { return data_; }
  [[nodiscard]] T* end() const { return data_ + size_; }
  [[nodiscard]] T& operator[](std::int64_t index) const { return data_[index]; }

 private:
  detail::AccessGuard guard_;
  T* data_;
  std::int64_t size_;
};

}  // namespace ember
