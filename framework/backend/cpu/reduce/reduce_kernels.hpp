#pragma once

// The interface between the reduction driver and its vector kernels.

#include <cstddef>
#include <cstdint>

#include "framework/backend/cpu/elementwise/strip.hpp"
#include "framework/backend/plans/reduction.hpp"

namespace ember::detail::cpu {

/// A piece of each of several lines, where a line is all that reduces to one result.
struct Block {
  const void* data;
  std::int64_t lines;
  std::int64_t length;
  std::int64_t stride;  ///< between lines for `along`, within a line for `across`
  /// Element i of each piece is at `first_position + i * position_step` in its line.
  std::int64_t first_position;
  std::int64_t position_step;
};

/// The partial results of several lines: one or two numbers for each.
struct alignas(widest_vector) Partials {
  static constexpr std::int64_t capacity = 4096;  ///< bytes

  std::byte first[capacity];
  std::byte second[capacity];  ///< the positions, where those are asked for
  std::int64_t lines;
  std::int64_t length;  ///< the elements seen of each line
};

struct ReduceKernels {
  /// For a block whose pieces are contiguous.
  void (*along)(const Block& block, double parameter, Partials& out);
  /// For a block whose pieces are neighbouring columns.
  void (*across)(const Block& block, double parameter, Partials& out);
  void (*merge)(Partials& into, const Partials& other);
  /// Writes a result for each line. `out` may be `partials.first`.
  void (*finish)(const Partials& partials, double parameter, void* out);
};

/// The dtype of the arithmetic, and of the numbers in blocks and partials.
[[nodiscard]] DType reduce_dtype(const Reduce& plan, const Tensor& input, const Tensor& out);

[[nodiscard]] const ReduceKernels& reduce_kernels(const Reduce& plan, DType dtype);

}  // namespace ember::detail::cpu
