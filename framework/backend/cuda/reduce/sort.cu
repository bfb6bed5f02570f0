// Sorting and grouping. Both find an order first, and then gather by it.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/backend/formulas/sort_key.hpp"

namespace ember::detail::cuda {
namespace {

/// A line up to this long is sorted in shared memory.
constexpr int longest_in_block = 2048;

template <class T>
void find_keys(Queue& queue, const Tensor& input, bool descending, const Tensor& out) {
  const T* const elements = input.data<const T>();
  auto* const keys = out.data<std::uint64_t>();
  const SortKey<T> flip = descending ? ~SortKey<T>{0} : 0;
  for_each(queue, input.numel(),
           [=] __device__(std::int64_t i) { keys[i] = sort_key(elements[i]) ^ flip; });
}

/// A bitonic sort, with a thread group for each line. `padded` is a power of two that holds one.
/// Positions settle ties, which makes it stable, and keeps the padding at the end.
__global__ void sort_in_blocks(const std::uint64_t* keys, std::int64_t lines, int length,
                               int padded, std::int64_t* order) {
  std::uint64_t* const all_keys = dynamic_shared<std::uint64_t>();
  std::uint64_t* const key = all_keys + threadIdx.y * padded;
  int* const position =
      reinterpret_cast<int*>(all_keys + blockDim.y * padded) + threadIdx.y * padded;
  const int rank = static_cast<int>(threadIdx.x);
  const int group_size = static_cast<int>(blockDim.x);
  for_each_line_of_row(lines, [&](std::int64_t line, bool in_bounds) {
    for (int i = rank; i < padded; i += group_size) {
      key[i] = i < length ? keys[line * length + i] : ~std::uint64_t{0};
      position[i] = i;
    }
    __syncthreads();
    for (int run = 2; run <= padded; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        for (int pair = rank; pair < padded / 2; pair += group_size) {
          const int a = 2 * pair - (pair & (distance - 1));
          const int b = a + distance;
          const bool rises = key[a] != key[b] ? key[a] < key[b] : position[a] < position[b];
          if (rises != ((a & run) == 0)) {
            std::swap(key[a], key[b]);
            std::swap(position[a], position[b]);
          }
        }
        __syncthreads();
      }
    }
    for (int i = rank; i < length && in_bounds; i += group_size)
      order[line * length + i] = position[i];
    __syncthreads();  // the next line reuses the shared memory
  });
}

/// Makes `order` each line's positions in sorted order.
void order_short_lines(Queue& queue, const Tensor& keys, const Tensor& order) {
  const std::int64_t length = order.size(-1);
  const std::int64_t lines = order.numel() / length;
  const int padded = static_cast<int>(next_power_of_two(length, longest_in_block));
  Grid grid = grid_for_lines(lines, padded / 2);
  grid.shared_bytes = std::size_t{grid.threads.y} * padded * (sizeof(std::uint64_t) + sizeof(int));
  launch(queue, sort_in_blocks, grid, keys.data<const std::uint64_t>(), lines,
         static_cast<int>(length), padded, order.data<std::int64_t>());
}

/// The same in one sort for all. The first row of `keys` is spare, and gets the lines' numbers.
void order_long_lines(Queue& queue, const Tensor& keys, int key_bits, const Tensor& order) {
  const FastDivmod length(order.size(-1));
  auto* const line = keys.data<std::int64_t>();
  auto* const positions = order.data<std::int64_t>();
  for_each(queue, order.numel(), [=] __device__(std::int64_t i) {
    line[i] = length.divide(i).quotient;
    positions[i] = i;
  });
  radix_sort(queue, keys, {bits_for(order.numel() / length.value()), key_bits}, order);
  for_each(queue, order.numel(),
           [=] __device__(std::int64_t i) { positions[i] -= line[i] * length.value(); });
}

}  // namespace

void CudaBackend::sort(const Tensor& input, bool descending, std::int64_t first,
                       const Tensor& values, const Tensor& indices) {
  if (values.numel() == 0) return;
  const bool is_short = input.size(-1) <= longest_in_block;
  const Tensor keys =
      Tensor::empty({is_short ? 1 : 2, input.numel()}, DType::int64, input.device());
  const Tensor order = input.empty_like(DType::int64);
  dispatch(input.dtype(), [&]<class T>() {
    find_keys<T>(queue_, contiguous(input), descending, keys.select(0, keys.size(0) - 1));
  });
  if (is_short) {
    order_short_lines(queue_, keys, order);
  } else {
    order_long_lines(queue_, keys, size_of(input.dtype()) == 8 ? 64 : 32, order);
  }
  const int last = input.dim() - 1;
  const Tensor wanted = order.narrow(last, first, values.size(last));
  gather(input, last, wanted, values);
  copy(wanted, indices);
  learn_from_positions(indices, input.size(last));
}

Groups CudaBackend::group(const Tensor& keys, const Shape& extents, std::int64_t skip) {
  const Device device = keys.device();
  const int rows = extents.size();
  const std::int64_t columns = keys.size(1);
  const auto* const key = keys.data<const std::int64_t>();
  const Tensor flags = Tensor::empty({columns}, DType::boolean, device);
  bool* const flag = flags.data<bool>();

  Groups groups;
  if (skip == skip_nothing) {
    groups.order = iota_tensor(columns, device);
  } else {
    for_each(queue_, columns, [=] __device__(std::int64_t i) { flag[i] = key[i] != skip; });
    groups.order = find_true(flags);
  }
  Shape bits = extents;
  for (int row = 0; row < rows; ++row) bits[row] = bits_for(extents[row]);
  radix_sort(queue_, keys, bits, groups.order);

  const auto* const order = groups.order.data<const std::int64_t>();
  for_each(queue_, groups.order.numel(), [=] __device__(std::int64_t i) {
    bool is_new = i == 0;
    for (int row = 0; row < rows && !is_new; ++row)
      is_new = key[row * columns + order[i]] != key[row * columns + order[i - 1]];
    flag[i] = is_new;
  });
  groups.offsets = find_true(flags.narrow(0, 0, groups.order.numel()));

  const std::int64_t count = groups.offsets.numel();
  groups.keys = Tensor::empty({rows, count}, DType::int64, device);
  const auto* const starts = groups.offsets.data<const std::int64_t>();
  auto* const distinct = groups.keys.data<std::int64_t>();
  for_each(queue_, count, [=] __device__(std::int64_t i) {
    for (int row = 0; row < rows; ++row)
      distinct[row * count + i] = key[row * columns + order[starts[i]]];
  });
  return groups;
}

}  // namespace ember::detail::cuda
