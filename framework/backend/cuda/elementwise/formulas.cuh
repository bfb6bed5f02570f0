#pragma once

// The formula of each `Map`, on the device.

#include <utility>

#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/formulas/integer.hpp"
#include "framework/backend/plans/map.hpp"

namespace ember::detail::cuda {

namespace floats {
#define EMBER_FORMULA __device__
#include "framework/backend/formulas/float-inl.hpp"
#undef EMBER_FORMULA
}  // namespace floats

template <class T, std::size_t>
using Repeat = T;

template <Map map, class T, class... More>
inline constexpr bool has_formula =
    map == Map::identity ? sizeof...(More) == 0
    : std::integral<T>   ? requires { integers::formula(Of<map>(), T(), More()...); }
                         : requires { floats::formula(Of<map>(), T(), More()...); };

template <Map map, class T, class... More>
__device__ T evaluate(T x, More... more) {
  if constexpr (map == Map::identity) {
    return x;
  } else if constexpr (std::integral<T>) {
    return integers::formula(Of<map>(), x, more...);
  } else {
    return floats::formula(Of<map>(), x, more...);
  }
}

using AllMaps = std::make_index_sequence<static_cast<std::size_t>(Map::count)>;

/// The operands that a formula takes, or 0 if there is none for `T`. A call may bring more.
template <class T, std::size_t... maps>
int arity_of(Map map, std::index_sequence<maps...> /*all*/) {
  constexpr int arities[] = {has_formula<Map(maps), T> + 2 * has_formula<Map(maps), T, T> +
                             3 * has_formula<Map(maps), T, T, T> +
                             4 * has_formula<Map(maps), T, T, T, T>...};
  return arities[static_cast<std::size_t>(map)];
}

}  // namespace ember::detail::cuda
