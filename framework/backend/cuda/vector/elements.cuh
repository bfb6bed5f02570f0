#pragma once

// Reading, converting and writing elements on the device.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <concepts>
#include <cstdint>

#include "framework/backend/common/dispatch_bits.hpp"
#include "framework/backend/cuda/runtime/queue.hpp"

namespace ember::detail::cuda {

/// Calls `kernel.operator()<T>()` with float or double, and refuses any other dtype.
template <class Kernel>
void dispatch_wide(const char* name, DType dtype, Kernel&& kernel) {
  if (dtype == DType::float32) return kernel.template operator()<float>();
  if (dtype == DType::float64) return kernel.template operator()<double>();
  refuse_dtype(name, dtype);
}

template <class T>
concept Half = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <Half T>
__device__ T from_bits(std::uint16_t bits) {
  T value;
  value.bits = bits;
  return value;
}

/// `convert`, with the same results, by the device's own instructions.
template <class To, class From>
__device__ To cast(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (std::same_as<From, Float16>) {
    return cast<To>(__half2float(__ushort_as_half(value.bits)));
  } else if constexpr (std::same_as<From, BFloat16>) {
    return cast<To>(__uint_as_float(std::uint32_t{value.bits} << 16));
  } else if constexpr (!Half<To>) {
    return convert<To>(value);
  } else if constexpr (std::same_as<From, std::int64_t>) {
    // Bits that a double has no room for still count in the rounding.
    const bool fits = value >> 53 == value >> 63;
    const std::int64_t sticky = (value & 0x7FF) != 0 ? 0x800 : 0;
    return cast<To>(static_cast<double>(fits ? value : (value & ~std::int64_t{0x7FF}) | sticky));
  } else if constexpr (std::same_as<To, Float16>) {
    return from_bits<To>(__half_as_ushort(__float2half_rn(rounded_to_odd(value))));
  } else {
    return from_bits<To>(__bfloat16_as_ushort(__float2bfloat16_rn(rounded_to_odd(value))));
  }
}

/// In the type in which arithmetic on it is done.
template <class T>
__device__ Widened<T> widen(T value) {
  return cast<Widened<T>>(value);
}

/// Stores into an array whose dtype is known only at run time. For cold paths: one kernel then
/// serves every dtype.
template <class T>
__device__ __noinline__ void store_as(T value, void* data, DType dtype, std::int64_t index) {
  const auto put = [&](auto element) { static_cast<decltype(element)*>(data)[index] = element; };
  switch (dtype) {
    case DType::boolean: return put(cast<bool>(value));
    case DType::uint8: return put(cast<std::uint8_t>(value));
    case DType::int32: return put(cast<std::int32_t>(value));
    case DType::int64: return put(cast<std::int64_t>(value));
    case DType::float16: return put(cast<Float16>(value));
    case DType::bfloat16: return put(cast<BFloat16>(value));
    case DType::float32: return put(cast<float>(value));
    default: return put(cast<double>(value));
  }
}

/// The elements in the widest access, which is 16 bytes.
template <class T>
inline constexpr int lanes_of = 16 / sizeof(T);

/// Neighbouring elements that move together, in as few accesses as their size allows.
template <class T, int lanes = lanes_of<T>>
struct alignas(sizeof(T) * lanes < 16 ? sizeof(T) * lanes : 16) Packet {
  T lane[lanes];

  __device__ T& operator[](int i) { return lane[i]; }
  __device__ const T& operator[](int i) const { return lane[i]; }
};

/// What one access reads of `S`, in the type in which arithmetic on it is done.
template <class S>
using WidePacket = Packet<Widened<S>, lanes_of<S>>;

template <int lanes, class T>
__host__ __device__ bool is_packet_aligned(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(Packet<T, lanes>) == 0;
}

/// Converts every lane. 16-bit floats are rounded in pairs.
template <class To, class From, int lanes>
__device__ Packet<To, lanes> cast_lanes(const Packet<From, lanes>& from) {
  Packet<To, lanes> to;
  if constexpr (Half<To> && std::same_as<From, float> && lanes % 2 == 0) {
#pragma unroll
    for (int i = 0; i < lanes; i += 2) {
      const auto put = [&](auto pair) {
        to[i].bits = pair.x;
        to[i + 1].bits = pair.y;
      };
      if constexpr (std::same_as<To, Float16>) {
        put(static_cast<__half2_raw>(__floats2half2_rn(from[i], from[i + 1])));
      } else {
        put(static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(from[i], from[i + 1])));
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < lanes; ++i) to[i] = cast<To>(from[i]);
  }
  return to;
}

/// Reads `count` elements, at least 1, as `T`: in one access if they fill an aligned packet. Spare
/// lanes repeat the first.
template <class T, int lanes, class S>
__device__ Packet<T, lanes> load(const S* from, std::int64_t count = lanes,
                                 std::int64_t stride = 1) {
  Packet<S, lanes> stored;
  if (stride == 1 && count >= lanes && is_packet_aligned<lanes>(from)) {
    stored = *reinterpret_cast<const Packet<S, lanes>*>(from);
  } else {
    stored[0] = *from;
#pragma unroll
    for (int i = 1; i < lanes; ++i) {
      stored[i] = i < count && stride != 0 ? from[i * stride] : stored[0];
    }
  }
  return cast_lanes<T>(stored);
}

template <class S>
__device__ WidePacket<S> load_wide(const S* from, std::int64_t count, std::int64_t stride = 1) {
  return load<Widened<S>, lanes_of<S>>(from, count, stride);
}

/// Writes the first `count` lanes likewise.
template <class T, int lanes, class S>
__device__ void store(const Packet<T, lanes>& values, S* to, std::int64_t count = lanes,
                      std::int64_t stride = 1) {
  const Packet<S, lanes> stored = cast_lanes<S>(values);
  if (stride == 1 && count >= lanes && is_packet_aligned<lanes>(to)) {
    *reinterpret_cast<Packet<S, lanes>*>(to) = stored;
  } else {
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      if (i < count) to[i * stride] = stored[i];
    }
  }
}

}  // namespace ember::detail::cuda
