#pragma once

// libtorch's side of the pooling workloads.

#include "adapter.hpp"
#include "bench/workloads/pool.hpp"

namespace bench {

inline Tensor stored(const Tensor& tensor, PoolFormat format) {
  if (format == PoolFormat::channels_first) return tensor;
  return tensor.contiguous(tensor.dim() == 4 ? at::MemoryFormat::ChannelsLast
                                             : at::MemoryFormat::ChannelsLast3d);
}

inline Tensor max_pool(const Tensor& x, const PoolWindow& window) {
  const auto& [kernel, stride, padding] = window;
  if (kernel.size() == 1) return torch::max_pool1d(x, kernel, stride, padding);
  if (kernel.size() == 2) return torch::max_pool2d(x, kernel, stride, padding);
  return torch::max_pool3d(x, kernel, stride, padding);
}

inline Tensor avg_pool(const Tensor& x, const PoolWindow& window) {
  const auto& [kernel, stride, padding] = window;
  if (kernel.size() == 1) return torch::avg_pool1d(x, kernel, stride, padding);
  if (kernel.size() == 2) return torch::avg_pool2d(x, kernel, stride, padding);
  return torch::avg_pool3d(x, kernel, stride, padding);
}

}  // namespace bench
