#include "framework/io/detail/elements.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are saved as they lie");

/// From the last to the first, so that no element is overwritten before it is read.
template <class Stored, class Loaded>
void widen(std::byte* elements, std::int64_t count) {
  while (count-- > 0) {
    Stored stored;
    std::memcpy(&stored, elements + count * sizeof(Stored), sizeof(Stored));
    if (!std::in_range<Loaded>(stored))
      fail("element {} is {}, which is too large for {}", count, stored, dtype_of<Loaded>);
    const auto loaded = static_cast<Loaded>(+stored);
    std::memcpy(elements + count * sizeof(Loaded), &loaded, sizeof(Loaded));
  }
}

/// Kernels rely on a bool being 0 or 1.
void normalize_bools(std::byte* elements, std::int64_t count) {
  std::replace_if(
      elements, elements + count, [](std::byte byte) { return byte > std::byte{1}; }, std::byte{1});
}

// Ember's own come first, in the order of DType.
constexpr std::array<StoredType, 13> types{{
    {"BOOL", "b1", 1, DType::boolean, normalize_bools},
    {"U8", "u1", 1, DType::uint8},
    {"I32", "i4", 4, DType::int32},
    {"I64", "i8", 8, DType::int64},
    {"F16", "f2", 2, DType::float16},
    {"BF16", "V2", 2, DType::bfloat16},  // NumPy has none; this is how ml_dtypes saves it
    {"F32", "f4", 4, DType::float32},
    {"F64", "f8", 8, DType::float64},
    {"I8", "i1", 1, DType::int32, widen<std::int8_t, std::int32_t>},
    {"I16", "i2", 2, DType::int32, widen<std::int16_t, std::int32_t>},
    {"U16", "u2", 2, DType::int32, widen<std::uint16_t, std::int32_t>},
    {"U32", "u4", 4, DType::int64, widen<std::uint32_t, std::int64_t>},
    {"U64", "u8", 8, DType::int64, widen<std::uint64_t, std::int64_t>},
}};

}  // namespace

std::span<const StoredType> stored_types() { return types; }

const StoredType& stored_type(DType dtype) { return types.at(static_cast<std::size_t>(dtype)); }

std::int64_t stored_bytes(const StoredType& type, const Shape& shape) {
  // An empty tensor has strides too, and so its other extents count.
  std::int64_t reach = size_of(type.dtype);
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(reach, std::max<std::int64_t>(extent, 1), &reach))
      fail("shape {} has more bytes than a 64-bit integer can count", shape);
  }
  return shape.numel() * type.size;
}

Tensor read_elements(const StoredType& type, const Shape& shape, std::endian order,
                     FunctionRef<void(std::byte*, std::int64_t)> read) {
  refuse_capture("reads a file");
  const std::int64_t count = stored_bytes(type, shape);
  Tensor tensor = Tensor::empty(shape, type.dtype);
  std::byte* const bytes = tensor.bytes();
  read(bytes, count);
  if (order != std::endian::native) {
    for (std::int64_t at = 0; at < count; at += type.size)
      std::reverse(bytes + at, bytes + at + type.size);
  }
  if (type.convert != nullptr) type.convert(bytes, tensor.numel());
  return tensor;
}

void check_savable(std::string_view what, const Variable& variable) {
  if (!variable.defined()) fail("{} is undefined", what);
  if (variable.is_sparse())
    fail("{} is sparse; save its indices and values, or to_dense of it", what);
  if (value_of(variable).tensor.shard() != nullptr)
    fail("{} is sharded over the ranks; save it with distributed::save_checkpoint", what);
}

HostBytes::HostBytes(const Variable& variable)
    : tensor_(contiguous(on_device(value_of(variable).tensor, Device::cpu()))) {
  refuse_capture("writes a file");
}

std::string_view HostBytes::view() const {
  if (tensor_.numel() == 0) return {};
  return {tensor_.data<char>(),
          static_cast<std::size_t>(tensor_.numel() * size_of(tensor_.dtype()))};
}

}  // namespace ember::detail
