// A column's keys are read as one string of bits, and sorted by up to 32 of them at a time, the
// least significant first. So one instantiation of CUB's sort serves every number and width of
// keys.

#include <array>

#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"

#ifdef EMBER_EMULATED
#include <tests/emulator/vendor/cub.hpp>
#else
#include <cub/device/device_radix_sort.cuh>
#endif

namespace ember::detail::cuda {
namespace {

constexpr int word_bits = 32;

/// Takes the word that starts at bit `low` out of each string. CUB does not sort in place, so this
/// also copies the order.
struct ExtractKeyBits {
  const std::uint64_t* keys;
  std::int64_t columns;
  int rows;
  std::array<int, max_rank> starts;  ///< each key's lowest bit in the string
  int low;
  const std::int64_t* order;
  std::uint32_t* words;
  std::int64_t* old_order;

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
    old_order[i] = column;
  }
};

}  // namespace

void radix_sort(Queue& queue, const Tensor& keys, const Shape& bits, const Tensor& order) {
  const std::int64_t count = order.numel();
  if (count <= 1) return;
  const Tensor words = order.empty_like(DType::int32);
  const Tensor sorted_words = order.empty_like(DType::int32);
  const Tensor old_order = order.empty_like(DType::int64);
  ExtractKeyBits cut{keys.data<const std::uint64_t>(),
                     keys.size(1),
                     bits.size(),
                     {},
                     0,
                     order.data<const std::int64_t>(),
                     words.data<std::uint32_t>(),
                     old_order.data<std::int64_t>()};
  int length = 0;
  for (int row = bits.size() - 1; row >= 0; --row) {
    cut.starts[row] = length;
    length += static_cast<int>(bits[row]);
  }
  const DeviceScope scope(queue.device());
  for (; cut.low < length; cut.low += word_bits) {
    for_each(queue, count, cut);
    std::size_t bytes = 0;
    const auto sort = [&](void* temporary) {
      check(cub::DeviceRadixSort::SortPairs(
                temporary, bytes, cut.words, sorted_words.data<std::uint32_t>(), cut.old_order,
                order.data<std::int64_t>(), count, 0, std::min(length - cut.low, int{word_bits}),
                queue.stream()),
            "cub::DeviceRadixSort::SortPairs");
    };
    sort(nullptr);  // only asks how much memory it needs
    sort(Tensor::empty({bytes}, DType::uint8, queue.device()).bytes());
  }
}

}  // namespace ember::detail::cuda
