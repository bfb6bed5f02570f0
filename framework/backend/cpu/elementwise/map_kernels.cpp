// Turns each formula into a loop over a strip, for each dtype and target.

#include <utility>

#include "framework/backend/cpu/elementwise/strip.hpp"
#include "framework/backend/formulas/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/elementwise/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/special-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

namespace floats {
#define EMBER_FORMULA HWY_INLINE
#include "framework/backend/formulas/float-inl.hpp"
#undef EMBER_FORMULA
}  // namespace floats

template <class T, std::size_t>
using Repeat = T;

/// GELU's steps wait for one another, and are too many for the processor to overlap two turns of a
/// loop. With 32 registers, the compiler can mix the steps of four vectors.
template <Map map, class T>
constexpr bool is_interleaved = HWY_TARGET == HWY_AVX3 && std::same_as<T, float> &&
                                (map == Map::gelu || map == Map::gelu_backward);

template <Map map, class T, std::size_t... k>
  requires requires(Repeat<Pack<T>, k>... x) { floats::formula(Of<map>(), x...); }
void float_strip(const Strip& strip) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const T* const inputs[] = {static_cast<const T*>(strip.inputs[k])...};
  const std::int64_t steps[] = {(lanes & strip.masks[k])...};
  std::int64_t at[sizeof...(k)] = {};
  T* const out = static_cast<T*>(strip.out);
  const std::int64_t count = strip.count;
  const bool streaming = strip.streaming;

  const auto next = [&](std::int64_t left) HWY_ATTR __attribute__((always_inline)) {
    const Pack<T> result = floats::formula(Of<map>(), load(inputs[k] + at[k], left)...);
    ((at[k] += steps[k]), ...);
    return result;
  };
  const auto put = [&](Pack<T> result, std::int64_t i, std::int64_t left) HWY_ATTR
      __attribute__((always_inline)) {
        if (HWY_UNLIKELY(streaming) && left >= lanes) {
          hn::Stream(result.raw, typename Pack<T>::Tag(), out + i);
        } else {
          store(result, out + i, left);
        }
      };

  std::int64_t i = 0;
  if constexpr (is_interleaved<map, T>) {
    for (; i + 4 * lanes <= count; i += 4 * lanes) {
      const Pack<T> results[] = {next(lanes), next(lanes), next(lanes), next(lanes)};
      for (int j = 0; j < 4; ++j) put(results[j], i + j * lanes, lanes);
    }
  }
  // The tail takes the same formula as the rest, so a result cannot depend on its position.
  for (; i < count; i += lanes) put(next(count - i), i, count - i);
}

/// Plain loops over one widest vector at a time, which the compiler vectorises for the target.
template <Map map, class T, std::size_t... k>
  requires requires(Repeat<T, k>... x) { integers::formula(Of<map>(), x...); }
void integer_strip(const Strip& strip) {
  constexpr std::int64_t block = is_scalar_target ? 1 : widest_vector / std::int64_t{sizeof(T)};
  const T* const inputs[] = {static_cast<const T*>(strip.inputs[k])...};
  const std::int64_t masks[] = {strip.masks[k]...};
  T* const out = static_cast<T*>(strip.out);
  const std::int64_t count = strip.count;

  std::int64_t i = 0;
  for (; i + block <= count; i += block) {
    T results[block];
#pragma GCC unroll 1
    for (std::int64_t lane = 0; lane < block; ++lane) {
      results[lane] = integers::formula(Of<map>(), inputs[k][(i & masks[k]) + lane]...);
    }
    hwy::CopyBytes<sizeof results>(results, out + i);
  }
#pragma GCC unroll 1
  for (; i < count; ++i) out[i] = integers::formula(Of<map>(), inputs[k][i & masks[k]]...);
}

/// Finds a formula's arity by trying each.
template <Map map, class T, std::size_t... k>
constexpr StripKernel find_kernel() {
  if constexpr (sizeof...(k) > max_map_inputs) {
    return nullptr;
  } else if constexpr (std::floating_point<T> && requires { &float_strip<map, T, k...>; }) {
    return &float_strip<map, T, k...>;
  } else if constexpr (requires { &integer_strip<map, T, k...>; }) {
    return &integer_strip<map, T, k...>;
  } else {
    return find_kernel<map, T, k..., sizeof...(k)>();
  }
}

template <class T, std::size_t... maps>
StripKernel look_up(Map map, std::index_sequence<maps...> /*all*/) {
  static constexpr StripKernel kernels[] = {find_kernel<static_cast<Map>(maps), T, 0>()...};
  return kernels[static_cast<std::size_t>(map)];
}

StripKernel kernel_for(Map map, DType dtype) {
  constexpr std::make_index_sequence<static_cast<std::size_t>(Map::count)> all;
  switch (dtype) {
    case DType::uint8: return look_up<std::uint8_t>(map, all);
    case DType::int32: return look_up<std::int32_t>(map, all);
    case DType::int64: return look_up<std::int64_t>(map, all);
    case DType::float32: return look_up<float>(map, all);
    case DType::float64: return look_up<double>(map, all);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

StripKernel map_kernel(Map map, DType dtype) { return EMBER_FOR_TARGET(kernel_for)(map, dtype); }

}  // namespace ember::detail::cpu
#endif
