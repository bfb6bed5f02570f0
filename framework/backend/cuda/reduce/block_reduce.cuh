#pragma once

// Block-wide reductions, in a fixed order so that results repeat bit for bit. A line is the 1-D
// slice of a tensor that reduces to one value. A thread group, which is a row or a column of a
// block, works on each.

#include <cstring>

#include "framework/backend/cuda/runtime/launch.cuh"

namespace ember::detail::cuda {

/// The value of the lane whose number differs by the bits of `distance`, for any plain type. The
/// whole warp must call it.
template <class T>
__device__ T shuffle_xor(const T& value, int distance) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  std::memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(full_warp_mask, word, distance);
  T result;
  std::memcpy(static_cast<void*>(&result), words, sizeof(T));
  return result;
}

/// Reduces along `threadIdx.x`, and gives every thread of a row the result. The block's extents are
/// powers of two, and make whole warps. Every thread of the block must call it.
template <class T, class Combine>
__device__ T block_x_reduce(T value, Combine combine) {
  const auto warp_reduce = [&](int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2) {
      const T other = shuffle_xor(value, distance);
      const bool is_later = (threadIdx.x & distance) != 0;
      value = combine(is_later ? other : value, is_later ? value : other);
    }
  };
  const int size = static_cast<int>(blockDim.x);
  warp_reduce(size < warp_size ? size : warp_size);
  if (size <= warp_size) return value;

  __shared__ __align__(16) unsigned char shared[warp_size * sizeof(T)];
  const int warps = size / warp_size;
  T* const parts = reinterpret_cast<T*>(shared) + threadIdx.y * warps;
  if (threadIdx.x % warp_size == 0) parts[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = parts[threadIdx.x % warps];
  __syncthreads();  // the next call reuses the shared memory
  warp_reduce(warps);
  return value;
}

/// The same along `threadIdx.y`, for a block of at most `default_block_size` threads.
template <class T, class Combine>
__device__ T block_y_reduce(T value, Combine combine) {
  if (blockDim.y == 1) return value;
  __shared__ __align__(16) unsigned char shared[default_block_size * sizeof(T)];
  T* const column = reinterpret_cast<T*>(shared) + threadIdx.x;
  column[threadIdx.y * blockDim.x] = value;
  __syncthreads();
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y < half) {
      T& own = column[threadIdx.y * blockDim.x];
      own = combine(own, column[(threadIdx.y + half) * blockDim.x]);
    }
    __syncthreads();
  }
  value = column[0];
  __syncthreads();
  return value;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// The least power of two that reaches `wanted`, up to `most`.
inline unsigned next_power_of_two(std::int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return static_cast<unsigned>(power);
}

/// A grid with one row of a block for each of `lines`, of about `threads` threads but no more than
/// `largest`.
inline Grid grid_for_lines(std::int64_t lines, std::int64_t threads,
                           int largest = default_block_size) {
  const int size = static_cast<int>(next_power_of_two(threads, largest));
  const unsigned groups =
      next_power_of_two(std::max<std::int64_t>(lines, warp_size / size), default_block_size / size);
  return {block_count(ceil_div(lines, groups)), dim3(size, groups)};
}

/// A grid-stride loop that calls `body(line, in_bounds)` for the lines of this row of the block.
/// Every thread must reach every barrier, so rows past the end repeat the last line, and must not
/// write.
template <class Body>
__device__ void for_each_line_of_row(std::int64_t lines, Body body) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.y;
  for (std::int64_t first = std::int64_t{blockIdx.x} * blockDim.y; first < lines; first += step) {
    const std::int64_t line = first + threadIdx.y;
    body(line < lines ? line : lines - 1, line < lines);
  }
}

/// Gives each of `count` lines a thread group, for lines that are the rows or the columns of a
/// tensor. So that reads are coalesced, a group is a row of its block for rows, and a column for
/// columns.
class BlockReduce {
 public:
  /// A line is `strips` packets long.
  BlockReduce(std::int64_t count, std::int64_t strips, bool by_columns)
      : count_(count), threads_(ceil_div(strips, strips_per_thread)), by_columns_(by_columns) {}

  [[nodiscard]] Grid grid() const {
    if (!by_columns_) return grid_for_lines(count_, threads_);
    const unsigned size =
        next_power_of_two(threads_, default_block_size / next_power_of_two(count_, warp_size));
    const unsigned groups = next_power_of_two(count_, static_cast<int>(default_block_size / size));
    return {block_count(ceil_div(count_, groups)), dim3(groups, size)};
  }

  /// This thread's number in its group, and how many there are.
  [[nodiscard]] __device__ int rank() const { return by_columns_ ? threadIdx.y : threadIdx.x; }
  [[nodiscard]] __device__ int size() const { return by_columns_ ? blockDim.y : blockDim.x; }

  /// As `for_each_line_of_row`.
  template <class Body>
  __device__ void for_each_line(Body body) const {
    const std::int64_t groups = by_columns_ ? blockDim.x : blockDim.y;
    for (std::int64_t first = blockIdx.x * groups; first < count_; first += gridDim.x * groups) {
      const std::int64_t line = first + (by_columns_ ? threadIdx.x : threadIdx.y);
      body(line < count_ ? line : count_ - 1, line < count_);
    }
  }

  /// Calls `body(first, count)` for this thread's packets of a line of `length` elements.
  template <int lanes, class Body>
  __device__ void for_each_packet(std::int64_t length, Body body) const {
    for (std::int64_t first = std::int64_t{rank()} * lanes; first < length;
         first += std::int64_t{size()} * lanes)
      body(first, length - first < lanes ? static_cast<int>(length - first) : lanes);
  }

  template <class T, class Combine>
  [[nodiscard]] __device__ T reduce(T value, Combine combine) const {
    return by_columns_ ? block_y_reduce(value, combine) : block_x_reduce(value, combine);
  }

 private:
  /// Fewer would spend their time on the reduction across threads.
  static constexpr std::int64_t strips_per_thread = 4;

  std::int64_t count_;
  std::int64_t threads_;
  bool by_columns_;
};

/// The sum of `term(i)` over the first `count` lanes. Callers accumulate it in double, so the
/// length of a line costs no accuracy.
template <int lanes, class Term>
__device__ double sum_lanes(int count, Term term) {
  auto sum = term(0);
#pragma unroll
  for (int i = 1; i < lanes; ++i) sum += i < count ? term(i) : 0;
  return sum;
}

}  // namespace ember::detail::cuda
