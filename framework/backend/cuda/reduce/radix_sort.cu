// A column's keys are read as one string of bits, and sorted by 32 of them at a time, the least
// significant first. So one instantiation of Thrust's sort serves every number and width of keys.

#include <thrust/sort.h>

#include <array>

#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/runtime/thrust.cuh"

namespace ember::detail::cuda {
namespace {

constexpr int word_bits = 32;

/// Takes the word that starts at bit `low` out of each string.
struct ExtractKeyBits {
  const std::uint64_t* keys;
  std::int64_t columns;
  int rows;
  std::array<int, max_rank> starts;  ///< each key's lowest bit in the string
  int low;
  const std::int64_t* order;
  std::uint32_t* words;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t column = order[i];
    std::uint64_t word = 0;
    for (int row = 0; row < rows; ++row) {
      const int shift = starts[row] - low;
      if (shift <= -64 || shift >= word_bits) continue;
      const std::uint64_t key = keys[row * columns + column];
      word |= shift >= 0 ? key << shift : key >> -shift;
    }
    words[i] = static_cast<std::uint32_t>(word);
  }
};

}  // namespace

void radix_sort(Queue& queue, const Tensor& keys, const Shape& bits, const Tensor& order) {
  const std::int64_t count = order.numel();
  if (count <= 1) return;
  const Tensor words = order.empty_like(DType::int32);
  auto* const positions = order.data<std::int64_t>();
  ExtractKeyBits cut{keys.data<const std::uint64_t>(), keys.size(1), bits.size(), {}, 0, positions,
                     words.data<std::uint32_t>()};
  int length = 0;
  for (int row = bits.size() - 1; row >= 0; --row) {
    cut.starts[row] = length;
    length += static_cast<int>(bits[row]);
  }
  for (; cut.low < length; cut.low += word_bits) {
    for_each(queue, count, cut);
    with_thrust(queue, [&](const auto& policy) {
      thrust::stable_sort_by_key(policy, cut.words, cut.words + count, positions);
    });
  }
}

}  // namespace ember::detail::cuda
