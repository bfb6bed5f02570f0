#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/core/shape.hpp"

namespace ember::detail::cpu {

/// An address in each of some cache lines.
using CacheLines = std::span<const std::byte* const>;

/// The memory that later work needs, in shares for the microkernels before it to prefetch. Its runs
/// are too short for the processor's own prefetcher, and prefetches in a burst stall like loads.
class Lookahead {
 public:
  /// Adds a matrix, if its rows or its columns are runs.
  template <class T>
  void add(Matrix<T> matrix, std::int64_t rows, std::int64_t columns) {
    if (rows <= 0 || columns <= 0) return;
    if (matrix.column_stride != 1) {
      if (matrix.row_stride == 1) add(matrix.transposed(), columns, rows);
      return;
    }
    if (rows > 1 && matrix.row_stride == columns) return add(matrix, 1, rows * columns);
    constexpr std::int64_t line = 64, size = sizeof(T);
    const auto skipped =
        static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(matrix.data) % line);
    const std::int64_t count = ceil_div(skipped + columns * size, line);
    const std::byte** to = extend(rows * count);
    for (std::int64_t i = 0; i < rows; ++i) {
      const auto* const run = reinterpret_cast<const std::byte*>(&matrix(i, 0));
      for (std::int64_t j = 0; j < count; ++j) *to++ = run + j * line;
    }
  }
  void add(CacheLines lines) { std::ranges::copy(lines, extend(std::ssize(lines))); }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  void clear() { size_ = taken_ = 0; }

  void divide(std::int64_t shares) { share_ = size_ == 0 ? 0 : ceil_div(size_, shares); }
  [[nodiscard]] CacheLines take_share() {
    const std::int64_t first = taken_;
    taken_ = std::min(size_, taken_ + share_);
    return {lines_.data() + first, lines_.data() + taken_};
  }

 private:
  const std::byte** extend(std::int64_t count) {
    size_ += count;
    if (size_ > std::ssize(lines_)) lines_.resize(2 * size_);
    return lines_.data() + size_ - count;
  }

  std::vector<const std::byte*> lines_;
  std::int64_t size_ = 0;
  std::int64_t taken_ = 0;
  std::int64_t share_ = 0;
};

}  // namespace ember::detail::cpu
