#pragma once

#include <cstddef>
#include <cstdint>

#include "framework/core/device.hpp"
#include "framework/core/memory/ref.hpp"
#include "framework/core/tensor/known_values.hpp"
#include "framework/core/tensor/shard.hpp"

namespace ember::detail {

/// Keeps borrowed memory alive.
struct ExternalOwner : RefCounted {
  virtual ~ExternalOwner() = default;
  static void destroy(ExternalOwner* external_owner) { delete external_owner; }
};

/// A block of device memory that tensors share, with a version that counts writes to it.
class Storage : public RefCounted {
 public:
  [[nodiscard]] static Ref<Storage> allocate(std::int64_t bytes, Device device);
  /// Wraps memory that belongs to someone else. `external_owner` may be null.
  [[nodiscard]] static Ref<Storage> borrow(void* data, std::int64_t bytes, Device device,
                                           Ref<ExternalOwner> external_owner);
  /// Borrows no memory yet: see `point_at`. Whoever moves it keeps its `known_values` true.
  [[nodiscard]] static Ref<Storage> stand_in(std::int64_t bytes, Device device);
  static void destroy(Storage* storage);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_borrowed() const { return origin_ == Origin::borrowed; }
  /// Moves a borrowed storage, and so all its tensors, to other memory.
  void point_at(std::byte* data) { data_ = data; }

  [[nodiscard]] std::uint64_t version() const {
    return __atomic_load_n(&version_, __ATOMIC_RELAXED);
  }
  void bump_version() {
    check_unsealed();
    __atomic_fetch_add(&version_, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&touched_at_, now(), __ATOMIC_RELAXED);
  }

  /// Advances a logical clock that all storages share, and returns the new time.
  [[nodiscard]] static std::uint64_t tick() {
    return __atomic_add_fetch(&clock, 1, __ATOMIC_RELAXED);
  }
  /// Whether it was made before that `tick`, and has kept its version since.
  [[nodiscard]] bool is_untouched_since(std::uint64_t time) const {
    return __atomic_load_n(&touched_at_, __ATOMIC_RELAXED) < time;
  }

  /// A sealed storage is read-only. The copy that `x[ids]` makes is, since a write to it would be
  /// meant for `x`.
  void set_sealed(bool sealed) { sealed_ = sealed; }
  void check_unsealed() const {
    if (sealed_) refuse_sealed();
  }

  /// Mutable spans can write at any moment, unseen by the version, so they are counted.
  void count_writers(int change) { __atomic_fetch_add(&writers_, change, __ATOMIC_RELAXED); }
  [[nodiscard]] bool has_writers() const {
    return __atomic_load_n(&writers_, __ATOMIC_RELAXED) > 0;
  }

  /// Caches count their references here too, so that each can tell when nothing else is left.
  void count_cache_owners(int change) {
    __atomic_fetch_add(&cache_owners_, change, __ATOMIC_RELAXED);
  }
  [[nodiscard]] bool is_owned_only_by_caches() const {
    return owners() <= __atomic_load_n(&cache_owners_, __ATOMIC_RELAXED);
  }

  /// Of all its elements, or null. Nothing is known on the host, or of memory that is borrowed or
  /// lent, to which others may write unseen.
  [[nodiscard]] const KnownValues* known_values() const;
  void set_known_values(const KnownValues& values);
  void forget_values() noexcept;
  /// Code outside Ember is given its address.
  void lend();

  /// Null, unless this is one rank's rows of a larger tensor.
  [[nodiscard]] const Ref<Shard>& shard() const { return shard_; }
  void set_shard(Ref<Shard> shard) { shard_ = std::move(shard); }

 private:
  enum class Origin : std::uint8_t { embedded, allocator, borrowed };

  Storage(void* data, std::int64_t bytes, Device device, Origin origin)
      : data_(static_cast<std::byte*>(data)), bytes_(bytes), device_(device), origin_(origin) {}

  [[noreturn]] static void refuse_sealed();
  [[nodiscard]] static std::uint64_t now() { return __atomic_load_n(&clock, __ATOMIC_RELAXED); }

  static inline std::uint64_t clock = 0;

  int writers_ = 0;
  std::byte* data_;
  std::int64_t bytes_;
  std::uint64_t version_ = 0;
  std::uint64_t touched_at_ = now();
  Ref<ExternalOwner> external_owner_;
  Ref<Shard> shard_;
  int cache_owners_ = 0;
  Device device_;
  Origin origin_;
  bool sealed_ = false;
};

}  // namespace ember::detail
