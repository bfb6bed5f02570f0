#pragma once

// Pooling over the last one, two or three dimensions of [batch, channels, ...] or [channels, ...].
// Any padding works, as long as every window holds an input element.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/spatial.hpp"

namespace ember {

/// The options of `max_pool1d` and its 2-D and 3-D forms.
struct MaxPoolOptions {
  Spatial stride = {};  ///< by default, the kernel's size
  Spatial padding = 0;
  Spatial dilation = 1;
  /// Keep a last window that hangs over the end, unless it starts beyond the input.
  bool ceil_mode = false;
};

/// The options of `avg_pool1d` and its 2-D and 3-D forms.
struct AvgPoolOptions {
  Spatial stride = {};
  Spatial padding = 0;
  bool ceil_mode = false;
  /// Count the padding in the divisor. What `ceil_mode` adds beyond it never counts.
  bool count_include_pad = true;
  /// Divide every sum by this instead.
  std::optional<std::int64_t> divisor_override = {};
};

/// The options of `sum_pool1d` and its 2-D and 3-D forms.
struct SumPoolOptions {
  Spatial stride = {};
  Spatial padding = 0;
  bool ceil_mode = false;
};

/// The options of `max_unpool1d` and its 2-D and 3-D forms.
struct MaxUnpoolOptions {
  Spatial stride = {};
  Spatial padding = 0;
  /// The spatial extents or the whole shape of the result, which pooling with a stride loses.
  Shape output_size = {};
};

/// The maximum of each window. NaN wins, and of equal values the first, which alone gets a
/// gradient.
[[nodiscard]] Variable max_pool1d(const Variable& input, const Spatial& kernel_size,
                                  const MaxPoolOptions& options = {});
[[nodiscard]] Variable max_pool2d(const Variable& input, const Spatial& kernel_size,
                                  const MaxPoolOptions& options = {});
[[nodiscard]] Variable max_pool3d(const Variable& input, const Spatial& kernel_size,
                                  const MaxPoolOptions& options = {});

/// The same with int64 indices, which count the elements of one channel in row-major order.
[[nodiscard]] ValuesAndIndices max_pool1d_with_indices(const Variable& input,
                                                       const Spatial& kernel_size,
                                                       const MaxPoolOptions& options = {});
[[nodiscard]] ValuesAndIndices max_pool2d_with_indices(const Variable& input,
                                                       const Spatial& kernel_size,
                                                       const MaxPoolOptions& options = {});
[[nodiscard]] ValuesAndIndices max_pool3d_with_indices(const Variable& input,
                                                       const Spatial& kernel_size,
                                                       const MaxPoolOptions& options = {});

/// The mean of each window.
[[nodiscard]] Variable avg_pool1d(const Variable& input, const Spatial& kernel_size,
                                  const AvgPoolOptions& options = {});
[[nodiscard]] Variable avg_pool2d(const Variable& input, const Spatial& kernel_size,
                                  const AvgPoolOptions& options = {});
[[nodiscard]] Variable avg_pool3d(const Variable& input, const Spatial& kernel_size,
                                  const AvgPoolOptions& options = {});

/// The sum of each window.
[[nodiscard]] Variable sum_pool1d(const Variable& input, const Spatial& kernel_size,
                                  const SumPoolOptions& options = {});
[[nodiscard]] Variable sum_pool2d(const Variable& input, const Spatial& kernel_size,
                                  const SumPoolOptions& options = {});
[[nodiscard]] Variable sum_pool3d(const Variable& input, const Spatial& kernel_size,
                                  const SumPoolOptions& options = {});

/// The maxima of `output_size` windows that cover the input. A size of 1 is global pooling.
[[nodiscard]] Variable adaptive_max_pool1d(const Variable& input, const Spatial& output_size);
[[nodiscard]] Variable adaptive_max_pool2d(const Variable& input, const Spatial& output_size);
[[nodiscard]] Variable adaptive_max_pool3d(const Variable& input, const Spatial& output_size);

/// The same with indices, as `max_pool1d_with_indices` gives them.
[[nodiscard]] ValuesAndIndices adaptive_max_pool1d_with_indices(const Variable& input,
                                                                const Spatial& output_size);
[[nodiscard]] ValuesAndIndices adaptive_max_pool2d_with_indices(const Variable& input,
                                                                const Spatial& output_size);
[[nodiscard]] ValuesAndIndices adaptive_max_pool3d_with_indices(const Variable& input,
                                                                const Spatial& output_size);

/// The means of those windows.
[[nodiscard]] Variable adaptive_avg_pool1d(const Variable& input, const Spatial& output_size);
[[nodiscard]] Variable adaptive_avg_pool2d(const Variable& input, const Spatial& output_size);
[[nodiscard]] Variable adaptive_avg_pool3d(const Variable& input, const Spatial& output_size);

/// Zeros, with each maximum back at its index. Where an index repeats, the last value stays, and it
/// alone gets a gradient.
[[nodiscard]] Variable max_unpool1d(const Variable& input, const Variable& indices,
                                    const Spatial& kernel_size,
                                    const MaxUnpoolOptions& options = {});
[[nodiscard]] Variable max_unpool2d(const Variable& input, const Variable& indices,
                                    const Spatial& kernel_size,
                                    const MaxUnpoolOptions& options = {});
[[nodiscard]] Variable max_unpool3d(const Variable& input, const Variable& indices,
                                    const Spatial& kernel_size,
                                    const MaxUnpoolOptions& options = {});

}  // namespace ember
