#pragma once

// Ember's side of the pooling workloads.

#include <array>

#include "adapter.hpp"
#include "bench/workloads/pool.hpp"

namespace bench {

/// Ember has one memory format.
inline Tensor stored(const Tensor& tensor, PoolFormat /*format*/) { return tensor; }

inline Tensor max_pool(const Tensor& x, const PoolWindow& window) {
  constexpr std::array pools{ember::max_pool1d, ember::max_pool2d, ember::max_pool3d};
  return pools.at(window.kernel.size() - 1)(x, window.kernel,
                                            {.stride = window.stride, .padding = window.padding});
}

inline Tensor avg_pool(const Tensor& x, const PoolWindow& window) {
  constexpr std::array pools{ember::avg_pool1d, ember::avg_pool2d, ember::avg_pool3d};
  return pools.at(window.kernel.size() - 1)(x, window.kernel,
                                            {.stride = window.stride, .padding = window.padding});
}

}  // namespace bench
