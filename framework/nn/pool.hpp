#pragma once

// The pooling functions as modules. Each takes its function's arguments, less the input.

#include "framework/nn/module.hpp"
#include "framework/ops/pool.hpp"

namespace ember::detail {

/// A module that calls `pool(x, kernel_size, options)`.
template <auto pool, class Options>
struct Pool : HookedLayer {
  explicit Pool(const Spatial& kernel, const Options& settings = {})
      : kernel_size(kernel), options(settings) {}

  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return pool(in, kernel_size, options); }, x);
  }

  Spatial kernel_size;
  Options options;
};

/// A `Pool` that can also say where its maxima were.
template <auto pool, auto pool_with_indices>
struct MaxPool : Pool<pool, MaxPoolOptions> {
  using Pool<pool, MaxPoolOptions>::Pool;

  [[nodiscard]] ValuesAndIndices with_indices(const Variable& x) const {
    ValuesAndIndices found;
    found.values = this->with_hooks(
        [&](const Variable& in) {
          found = pool_with_indices(in, this->kernel_size, this->options);
          return found.values;
        },
        x);
    return found;
  }
};

/// A module that calls `pool(x, output_size)`.
template <auto pool>
struct AdaptivePool : HookedLayer {
  explicit AdaptivePool(const Spatial& size) : output_size(size) {}

  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return pool(in, output_size); }, x);
  }

  Spatial output_size;
};

/// An `AdaptivePool` that can also say where its maxima were.
template <auto pool, auto pool_with_indices>
struct AdaptiveMaxPool : AdaptivePool<pool> {
  using AdaptivePool<pool>::AdaptivePool;

  [[nodiscard]] ValuesAndIndices with_indices(const Variable& x) const {
    ValuesAndIndices found;
    found.values = this->with_hooks(
        [&](const Variable& in) {
          found = pool_with_indices(in, this->output_size);
          return found.values;
        },
        x);
    return found;
  }
};

/// Puts maxima back at their indices. An `output_size` in the call overrides that of the options.
template <auto unpool>
struct MaxUnpool : HookedLayer {
  explicit MaxUnpool(const Spatial& kernel, const MaxUnpoolOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

  [[nodiscard]] Variable operator()(const Variable& x, const Variable& indices,
                                    const Shape& output_size = {}) const {
    const Shape& size = output_size.empty() ? options.output_size : output_size;
    const auto forward = [&](const Variable& values, const Variable& places) {
      return unpool(values, places, kernel_size, {options.stride, options.padding, size});
    };
    return with_hooks(forward, x, indices);
  }

  Spatial kernel_size;
  MaxUnpoolOptions options;
};

}  // namespace ember::detail

namespace ember::nn {

// clang-format off
struct MaxPool1d : detail::MaxPool<max_pool1d, max_pool1d_with_indices> { using MaxPool::MaxPool; };
struct MaxPool2d : detail::MaxPool<max_pool2d, max_pool2d_with_indices> { using MaxPool::MaxPool; };
struct MaxPool3d : detail::MaxPool<max_pool3d, max_pool3d_with_indices> { using MaxPool::MaxPool; };
struct AvgPool1d : detail::Pool<avg_pool1d, AvgPoolOptions> { using Pool::Pool; };
struct AvgPool2d : detail::Pool<avg_pool2d, AvgPoolOptions> { using Pool::Pool; };
struct AvgPool3d : detail::Pool<avg_pool3d, AvgPoolOptions> { using Pool::Pool; };
struct SumPool1d : detail::Pool<sum_pool1d, SumPoolOptions> { using Pool::Pool; };
struct SumPool2d : detail::Pool<sum_pool2d, SumPoolOptions> { using Pool::Pool; };
struct SumPool3d : detail::Pool<sum_pool3d, SumPoolOptions> { using Pool::Pool; };
struct AdaptiveMaxPool1d : detail::AdaptiveMaxPool<adaptive_max_pool1d, adaptive_max_pool1d_with_indices> { using AdaptiveMaxPool::AdaptiveMaxPool; };
struct AdaptiveMaxPool2d : detail::AdaptiveMaxPool<adaptive_max_pool2d, adaptive_max_pool2d_with_indices> { using AdaptiveMaxPool::AdaptiveMaxPool; };
struct AdaptiveMaxPool3d : detail::AdaptiveMaxPool<adaptive_max_pool3d, adaptive_max_pool3d_with_indices> { using AdaptiveMaxPool::AdaptiveMaxPool; };
struct AdaptiveAvgPool1d : detail::AdaptivePool<adaptive_avg_pool1d> { using AdaptivePool::AdaptivePool; };
struct AdaptiveAvgPool2d : detail::AdaptivePool<adaptive_avg_pool2d> { using AdaptivePool::AdaptivePool; };
struct AdaptiveAvgPool3d : detail::AdaptivePool<adaptive_avg_pool3d> { using AdaptivePool::AdaptivePool; };
struct MaxUnpool1d : detail::MaxUnpool<max_unpool1d> { using MaxUnpool::MaxUnpool; };
struct MaxUnpool2d : detail::MaxUnpool<max_unpool2d> { using MaxUnpool::MaxUnpool; };
struct MaxUnpool3d : detail::MaxUnpool<max_unpool3d> { using MaxUnpool::MaxUnpool; };
// clang-format on

}  // namespace ember::nn
