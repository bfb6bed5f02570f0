#pragma once

#include <cstddef>
#include <cstdint>

#include "framework/backend/cpu/elementwise/strip.hpp"
#include "framework/backend/cpu/elementwise/tiling.hpp"

namespace ember::detail::cpu {

struct alignas(widest_vector) TileBuffer {
  std::byte bytes[tile_capacity * sizeof(double)];
};

/// One value, as a kernel reads a constant input.
struct alignas(widest_vector) Splat {
  Splat() = default;
  Splat(Scalar value, DType dtype);

  std::byte bytes[widest_vector];
};

[[nodiscard]] Scalar value_at(const std::byte* element, DType dtype);

/// An operand as the tiles see it. One that is contiguous in the kernel's dtype is used in place,
/// and any other goes through a buffer that stays in cache.
class TileOperand {
 public:
  enum class Role : std::uint8_t {
    input,
    copied,  ///< an input that no kernel reads, so a constant must fill its whole tile
    result,
  };

  /// An input's buffer, and which tile it holds: a broadcast input is often the same next time.
  struct Staged {
    TileBuffer buffer;
    const TileOperand* operand = nullptr;
    std::int64_t offset = 0;
    std::int64_t count = 0;
  };

  TileOperand() = default;
  /// For the plans' operand number `operand`, and a kernel that works in `work`.
  TileOperand(const MapInput& value, Role role, DType work, const LoopPart& part,
              const Tiling& tiling, int operand);

  [[nodiscard]] std::byte* at(std::int64_t offset) const {
    return data_ + offset * size_of(dtype_);
  }
  [[nodiscard]] bool is_direct() const {
    return access_.kind() == TileAccess::Kind::contiguous && convert_ == nullptr;
  }
  [[nodiscard]] bool is_scattered() const { return access_.kind() == TileAccess::Kind::scattered; }
  [[nodiscard]] std::int64_t mask() const {
    return access_.kind() == TileAccess::Kind::constant ? Strip::constant : Strip::advancing;
  }

  /// The `count` elements of the input's tile at `offset`, as the kernel reads them.
  [[nodiscard]] const std::byte* fetch(std::int64_t offset, std::int64_t count, Staged& staged,
                                       TileBuffer& spare) const {
    if (is_direct()) return at(offset);
    if (staged.operand != this || staged.offset != offset || staged.count < count)
      stage(offset, count, staged, spare);
    return staged.buffer.bytes;
  }

  /// Writes them to `to` instead, each time. The input is not direct.
  void pack(std::int64_t offset, std::int64_t count, std::byte* to, TileBuffer& spare) const;

  /// Writes the kernel's `count` results to the tile at `offset`.
  void write_back(const std::byte* computed, std::int64_t offset, std::int64_t count,
                  TileBuffer& spare) const;

 private:
  void stage(std::int64_t offset, std::int64_t count, Staged& staged, TileBuffer& spare) const;

  std::byte* data_ = nullptr;  ///< null for a number
  Scalar number_;
  DType dtype_ = DType::float32;
  DType work_ = DType::float32;
  Role role_ = Role::input;
  TileAccess access_;
  ConvertKernel convert_ = nullptr;
};

}  // namespace ember::detail::cpu
