#pragma once

#include <cstddef>
#include <cstdint>

#include "framework/core/device.hpp"
#include "framework/core/ref.hpp"

namespace ember::detail {

/// Keeps borrowed memory alive.
struct Lender : RefCounted {
  virtual ~Lender() = default;
  static void destroy(Lender* lender) { delete lender; }
};

/// A block of device memory that tensors share, with a version that counts writes to it.
class Storage : public RefCounted {
 public:
  [[nodiscard]] static Ref<Storage> allocate(std::int64_t bytes, Device device);
  /// Wraps memory that belongs to someone else. `lender` may be null.
  [[nodiscard]] static Ref<Storage> borrow(void* data, std::int64_t bytes, Device device,
                                           Ref<Lender> lender);
  static void destroy(Storage* storage);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_borrowed() const { return origin_ == Origin::borrowed; }

  [[nodiscard]] std::uint64_t version() const {
    return __atomic_load_n(&version_, __ATOMIC_RELAXED);
  }
  void bump_version() {
    check_unsealed();
    __atomic_fetch_add(&version_, 1, __ATOMIC_RELAXED);
  }

  /// The copy that `x[ids]` makes is sealed, since a write to it would be meant for `x`.
  void set_sealed(bool sealed) { sealed_ = sealed; }
  void check_unsealed() const {
    if (sealed_) refuse_sealed();
  }

  /// Mutable spans can write at any moment, unseen by the version, so they are counted.
  void count_writers(int change) { __atomic_fetch_add(&writers_, change, __ATOMIC_RELAXED); }
  [[nodiscard]] bool has_writers() const {
    return __atomic_load_n(&writers_, __ATOMIC_RELAXED) > 0;
  }

 private:
  enum class Origin : std::uint8_t { embedded, allocator, borrowed };

  Storage(void* data, std::int64_t bytes, Device device, Origin origin)
      : data_(static_cast<std::byte*>(data)), bytes_(bytes), device_(device), origin_(origin) {}

  [[noreturn]] static void refuse_sealed();

  int writers_ = 0;
  std::byte* data_;
  std::int64_t bytes_;
  std::uint64_t version_ = 0;
  Ref<Lender> lender_;
  Device device_;
  Origin origin_;
  bool sealed_ = false;
};

}  // namespace ember::detail
