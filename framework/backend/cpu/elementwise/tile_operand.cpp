#include "framework/backend/cpu/elementwise/tile_operand.hpp"

#include <algorithm>
#include <cstring>

namespace ember::detail::cpu {
namespace {

using Kind = TileAccess::Kind;

void repeat(Scalar value, DType dtype, std::byte* to, std::int64_t count) {
  dispatch(dtype, [&]<class T>() { std::fill_n(reinterpret_cast<T*>(to), count, value.to<T>()); });
}

}  // namespace

Splat::Splat(Scalar value, DType dtype) {
  dispatch(dtype, [&]<class T>() {
    std::fill_n(reinterpret_cast<T*>(bytes), widest_vector / sizeof(T), value.to<T>());
  });
}

Scalar value_at(const std::byte* element, DType dtype) {
  return dispatch(
      dtype, [&]<class T>() { return Scalar(Widened<T>{*reinterpret_cast<const T*>(element)}); });
}

TileOperand::TileOperand(const MapInput& value, Role role, DType work, const LoopPart& part,
                         const Tiling& tiling, int operand)
    : number_(value.number), work_(work), role_(role) {
  if (value.tensor == nullptr) return;
  dtype_ = value.tensor->dtype();
  data_ = value.tensor->bytes() + part.start[operand] * size_of(dtype_);
  access_ = TileAccess(tiling.inner, operand, size_of(dtype_));
  if (dtype_ != work)
    convert_ = role == Role::result ? convert_kernel(work, dtype_) : convert_kernel(dtype_, work);
}

void TileOperand::stage(std::int64_t offset, std::int64_t count, Staged& staged,
                        TileBuffer& spare) const {
  staged.operand = this;
  staged.offset = offset;
  staged.count = count;
  const bool is_splat = access_.kind() == Kind::constant && role_ != Role::copied;
  pack(offset, is_splat ? widest_vector / size_of(work_) : count, staged.buffer.bytes, spare);
}

void TileOperand::pack(std::int64_t offset, std::int64_t count, std::byte* to,
                       TileBuffer& spare) const {
  if (data_ == nullptr) {
    repeat(number_, work_, to, count);
  } else if (convert_ == nullptr) {
    access_.gather(at(offset), to, count);
  } else if (access_.kind() == Kind::constant) {
    repeat(value_at(at(offset), dtype_), work_, to, count);
  } else if (access_.kind() == Kind::contiguous) {
    convert_(at(offset), to, count);
  } else {
    access_.gather(at(offset), spare.bytes, count);
    convert_(spare.bytes, to, count);
  }
}

void TileOperand::write_back(const std::byte* computed, std::int64_t offset, std::int64_t count,
                             TileBuffer& spare) const {
  std::byte* const target = at(offset);
  if (is_direct()) {
    if (computed != target)
      std::memcpy(target, computed, static_cast<std::size_t>(count * size_of(dtype_)));
  } else if (access_.kind() == Kind::contiguous) {
    convert_(computed, target, count);
  } else {
    if (convert_ != nullptr) convert_(computed, spare.bytes, count);
    access_.scatter(convert_ != nullptr ? spare.bytes : computed, target, count);
  }
}

}  // namespace ember::detail::cpu
