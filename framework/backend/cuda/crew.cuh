#pragma once

// Threads that work on one line together, and join what they find in a fixed order.

#include <cstring>

#include "framework/backend/cuda/launch.cuh"

namespace ember::detail::cuda {

/// The value of the lane whose number differs by the bits of `distance`, for any plain type. The
/// whole warp must call it.
template <class T>
__device__ T shuffle_xor(const T& value, int distance) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  std::memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(whole_warp, word, distance);
  T result;
  std::memcpy(static_cast<void*>(&result), words, sizeof(T));
  return result;
}

/// A block is `blockDim.x` by `blockDim.y` threads: powers of two, and whole warps in all. Each row
/// of it is a crew. This joins the values of a crew, and gives all its threads the same result.
/// Every thread of the block must call it.
template <class T, class Join>
__device__ T join_crew(T value, Join join) {
  const auto join_lanes = [&](int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2) {
      const T other = shuffle_xor(value, distance);
      const bool is_later = (threadIdx.x & distance) != 0;
      value = join(is_later ? other : value, is_later ? value : other);
    }
  };
  const int size = static_cast<int>(blockDim.x);
  join_lanes(size < warp_size ? size : warp_size);
  if (size <= warp_size) return value;

  __shared__ __align__(16) unsigned char room[warp_size * sizeof(T)];
  const int warps = size / warp_size;
  T* const parts = reinterpret_cast<T*>(room) + threadIdx.y * warps;
  if (threadIdx.x % warp_size == 0) parts[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = parts[threadIdx.x % warps];
  __syncthreads();  // the next call uses the same room
  join_lanes(warps);
  return value;
}

/// The same for the columns of a block of at most `usual_block` threads.
template <class T, class Join>
__device__ T join_column(T value, Join join) {
  if (blockDim.y == 1) return value;
  __shared__ __align__(16) unsigned char room[usual_block * sizeof(T)];
  T* const column = reinterpret_cast<T*>(room) + threadIdx.x;
  column[threadIdx.y * blockDim.x] = value;
  __syncthreads();
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y < half) {
      T& own = column[threadIdx.y * blockDim.x];
      own = join(own, column[(threadIdx.y + half) * blockDim.x]);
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
inline unsigned power_of_two(std::int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return static_cast<unsigned>(power);
}

/// A crew for each of `lines`, of about `threads` threads but no more than `largest`.
inline Grid crews_for(std::int64_t lines, std::int64_t threads, int largest = usual_block) {
  const int size = static_cast<int>(power_of_two(threads, largest));
  const unsigned crews =
      power_of_two(std::max<std::int64_t>(lines, warp_size / size), usual_block / size);
  return {block_count(ceil_div(lines, crews)), dim3(size, crews)};
}

/// Calls `body(line, is_real)` for this crew's share of `lines`. So that all of a block reaches
/// every join, crews past the end get the last line, and must not write.
template <class Body>
__device__ void for_crew_lines(std::int64_t lines, Body body) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.y;
  for (std::int64_t first = std::int64_t{blockIdx.x} * blockDim.y; first < lines; first += step) {
    const std::int64_t line = first + threadIdx.y;
    body(line < lines ? line : lines - 1, line < lines);
  }
}

}  // namespace ember::detail::cuda
