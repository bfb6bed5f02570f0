#include "framework/io/detail/elements.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are saved as they lie");

/// From the last to the first, so that no element is overwritten before it is read.
template <class Stored, class Loaded>
void widen(std::byte* elements, std::int64_t count) {
  while (count-- > 0) {
    Stored stored;
    std::memcpy(&stored, elements + count * sizeof(Stored), sizeof(Stored));
    if (!std::in_range<Loaded>(stored)) {
      throw Unsupported(fmt::format("element {} is {}, which is too large for {}", count, stored,
                                    to_string(dtype_of<Loaded>)));
    }
    const auto loaded = static_cast<Loaded>(+stored);
    std::memcpy(elements + count * sizeof(Loaded), &loaded, sizeof(Loaded));
  }
}

/// The finite value of an 8-bit float with a sign.
float float8_value(int bits, int mantissa_bits, int bias) {
  const int exponent = (bits & 0x7F) >> mantissa_bits;
  const int mantissa = bits % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  return std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits) *
         (bits > 0x7F ? -1.0F : 1.0F);
}

float e4m3fn(int bits) { return (bits & 0x7F) == 0x7F ? NAN : float8_value(bits, 3, 7); }
float e4m3fnuz(int bits) { return bits == 0x80 ? NAN : float8_value(bits, 3, 8); }
float e5m2(int bits) { return std::bit_cast<Float16>(static_cast<std::uint16_t>(bits << 8)); }
float e5m2fnuz(int bits) { return bits == 0x80 ? NAN : float8_value(bits, 2, 16); }
float e8m0(int bits) {
  return bits == 0xFF ? NAN : std::bit_cast<float>(bits == 0 ? 1 << 22 : bits << 23);
}

/// bfloat16 holds every value of each of them exactly.
template <float (*Decode)(int)>
void widen_float8(std::byte* elements, std::int64_t count) {
  static const auto table = [] {
    std::array<BFloat16, 256> values{};
    for (int bits = 0; bits < 256; ++bits) values[bits] = BFloat16(Decode(bits));
    return values;
  }();
  while (count-- > 0)
    std::memcpy(elements + 2 * count, &table[std::to_integer<int>(elements[count])], 2);
}

/// Kernels rely on a bool being 0 or 1.
void normalize_bools(std::byte* elements, std::int64_t count) {
  std::replace_if(
      elements, elements + count, [](std::byte byte) { return byte > std::byte{1}; }, std::byte{1});
}

// Ember's own come first, in the order of DType.
constexpr std::array<StoredType, 18> types{{
    {"BOOL", "b1", "bool", 1, DType::boolean, normalize_bools},
    {"U8", "u1", "uint8", 1, DType::uint8},
    {"I32", "i4", "int32", 4, DType::int32},
    {"I64", "i8", "int64", 8, DType::int64},
    {"F16", "f2", "float16", 2, DType::float16},
    {"BF16", "V2", "bfloat16", 2, DType::bfloat16},  // NumPy has none; ml_dtypes saves it so
    {"F32", "f4", "float32", 4, DType::float32},
    {"F64", "f8", "float64", 8, DType::float64},
    {"I8", "i1", "int8", 1, DType::int32, widen<std::int8_t, std::int32_t>},
    {"I16", "i2", "int16", 2, DType::int32, widen<std::int16_t, std::int32_t>},
    {"U16", "u2", "uint16", 2, DType::int32, widen<std::uint16_t, std::int32_t>},
    {"U32", "u4", "uint32", 4, DType::int64, widen<std::uint32_t, std::int64_t>},
    {"U64", "u8", "uint64", 8, DType::int64, widen<std::uint64_t, std::int64_t>},
    {"F8_E4M3", "", "float8_e4m3fn", 1, DType::bfloat16, widen_float8<e4m3fn>},
    {"F8_E4M3FNUZ", "", "float8_e4m3fnuz", 1, DType::bfloat16, widen_float8<e4m3fnuz>},
    {"F8_E5M2", "", "float8_e5m2", 1, DType::bfloat16, widen_float8<e5m2>},
    {"F8_E5M2FNUZ", "", "float8_e5m2fnuz", 1, DType::bfloat16, widen_float8<e5m2fnuz>},
    {"F8_E8M0", "", "float8_e8m0fnu", 1, DType::bfloat16, widen_float8<e8m0>},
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
    fail("{} is sparse, and so several arrays; save_npz and save_safetensors take it", what);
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
