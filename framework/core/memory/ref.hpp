#pragma once

#include <concepts>
#include <utility>

namespace ember::detail {

/// The intrusive reference count behind `Ref`. It uses the compiler's atomics, which spares users
/// <atomic>.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;

  [[nodiscard]] int owners() const { return __atomic_load_n(&owners_, __ATOMIC_ACQUIRE); }
  void retain() const { __atomic_fetch_add(&owners_, 1, __ATOMIC_RELAXED); }
  /// Retains an object that may be dying on another thread, unless it is.
  [[nodiscard]] bool try_retain() const {
    int seen = owners();
    while (seen > 0 && !__atomic_compare_exchange_n(&owners_, &seen, seen + 1, true,
                                                    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
    }
    return seen > 0;
  }
  /// Whether the caller was the last owner.
  [[nodiscard]] bool release() const {
    return __atomic_sub_fetch(&owners_, 1, __ATOMIC_ACQ_REL) == 0;
  }

 private:
  mutable int owners_ = 1;
};

/// A shared pointer to a `RefCounted`, whose last owner calls `T::destroy`.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <std::derived_from<T> Derived>
  Ref(Ref<Derived> other) : object_(other.leak()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr && object_->release()) T::destroy(object_);
  }

  /// Takes over an ownership that is already counted, such as that of a new object.
  [[nodiscard]] static Ref adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  /// Becomes one more owner.
  [[nodiscard]] static Ref share(T* object) {
    object->retain();
    return adopt(object);
  }
  /// Gives up the object without releasing it.
  [[nodiscard]] T* leak() { return std::exchange(object_, nullptr); }

  [[nodiscard]] T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  friend bool operator==(const Ref&, const Ref&) = default;

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
[[nodiscard]] Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace ember::detail
