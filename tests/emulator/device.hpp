#pragma once

// What nvcc gives a kernel source unasked. The build includes this before each.

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "tests/emulator/emulator.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

#undef __shared__
#define __shared__ static  // one block runs at a time
#undef __grid_constant__
#define __grid_constant__
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __noinline__
#define __noinline__
#define cudaLaunchKernelEx emulator::launch_kernel

namespace emulator {

template <class... Parameters>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                          std::type_identity_t<Parameters>... arguments) {
  static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...),
                "a kernel's arguments are copied as bytes");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "the arguments are too large");  // NOLINT
  (spoil_host_addresses(std::as_writable_bytes(std::span(&arguments, 1))), ...);
  const auto call = [=] { kernel(arguments...); };
  using Closure = decltype(call);
  static_assert(alignof(Closure) <= alignof(std::max_align_t));
  return launch_grid(
      *config, [](const void* copy) { (*static_cast<Closure*>(copy))(); }, &call, sizeof call);
}

template <class T>
std::uint64_t bits_of(T value) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T shuffle(unsigned mask, T value, int source) {
  const WarpValues& values = meet_warp(mask, bits_of(value));
  if ((values.present >> source & 1U) == 0) trap("a shuffle read a lane that took no part in it");
  std::memcpy(&value, &values.of_lane[source], sizeof value);
  return value;
}

/// The lanes that offer `wanted`.
inline unsigned lanes_with(unsigned mask, std::uint64_t offer, std::uint64_t wanted) {
  const WarpValues& values = meet_warp(mask, offer);
  unsigned lanes = 0;
  for (int i = 0; i < 32; ++i) lanes |= values.of_lane[i] == wanted ? 1U << i : 0;
  return lanes & values.present;
}

template <class T>
T exchange(T* place, std::type_identity_t<T> value) {
  std::swap(*place, value);
  return value;
}

}  // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return emulator::meet_block(vote != 0, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return emulator::meet_block(vote != 0, line) > 0 ? 1 : 0;
}
inline void __syncwarp(unsigned mask = ~0U) { emulator::meet_warp(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) + (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int own = emulator::lane();
  return emulator::shuffle(mask, value, (own ^ bits) > (own | (width - 1)) ? own : own ^ bits);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int own = emulator::lane();
  const int source = own - static_cast<int>(distance);
  return emulator::shuffle(mask, value, source < (own & -width) ? own : source);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int own = emulator::lane();
  const int source = own + static_cast<int>(distance);
  return emulator::shuffle(mask, value, source > (own | (width - 1)) ? own : source);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::lanes_with(mask, vote != 0 ? 1 : 0, 1);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0 ? 1 : 0; }
inline int __all_sync(unsigned mask, int vote) { return 1 - __any_sync(mask, vote == 0 ? 1 : 0); }
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::lanes_with(mask, emulator::bits_of(value), emulator::bits_of(value));
}

// Threads take turns, so every update is atomic.
template <class T>
T atomicAdd(T* place, std::type_identity_t<T> value) {
  return emulator::exchange(place, *place + value);
}
template <class T>
T atomicMin(T* place, std::type_identity_t<T> value) {
  return emulator::exchange(place, std::min(*place, value));
}
template <class T>
T atomicMax(T* place, std::type_identity_t<T> value) {
  return emulator::exchange(place, std::max(*place, value));
}
template <class T>
T atomicCAS(T* place, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::exchange(place, *place == expected ? value : *place);
}
inline void __threadfence() {}

template <class T>
T __ldg(const T* address) {
  return *address;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

/// By bisection, on erfc where erf has run out of digits.
inline double erfinv(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * HUGE_VAL : std::nan("");
  double low = 0.75 * size;
  double high = 6 * size;
  for (int step = 0; step < 60; ++step) {
    const double middle = (low + high) / 2;
    const bool is_short = size < 0.5 ? std::erf(middle) < size : std::erfc(middle) > 1 - size;
    (is_short ? low : high) = middle;
  }
  return std::copysign(high, y);
}
inline float erfinvf(float y) { return static_cast<float>(erfinv(y)); }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
