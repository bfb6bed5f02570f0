// Kernels that check, search for or list positions.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/rows/search.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

using Word = unsigned long long;  // what `atomicMin` takes

/// The flags that one thread reads, in one access.
constexpr int flags_per_thread = 16;

/// Calls `visit` with the position of each flag that is set in the `part`th group of them.
template <class Visit>
__device__ void for_each_set(const std::uint8_t* flags, std::int64_t count, std::int64_t part,
                             Visit visit) {
  const std::int64_t first = part * flags_per_thread;
  const auto own = load<std::uint8_t, flags_per_thread>(flags + first, count - first);
#pragma unroll
  for (int i = 0; i < flags_per_thread; ++i) {
    if (first + i < count && own[i] != 0) visit(first + i);
  }
}

/// An assertion on the device would end the program's use of CUDA, so this only records the
/// position.
struct NoteBadIndex {
  const std::int64_t* data;
  std::int64_t low;
  std::int64_t high;
  std::int64_t exempt;
  bool exempts;
  bool ascending;
  Word* first;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t index = data[i];
    const bool is_allowed = (index >= low && index < high) || (exempts && index == exempt);
    if (!is_allowed || (ascending && i > 0 && index < data[i - 1]))
      atomicMin(first, static_cast<Word>(i));
  }
};

/// The lowest position at which any check fails, or -1.
std::int64_t first_failure(Queue& queue, std::span<const IndexCheck> checks) {
  const Tensor first = Tensor::empty({}, DType::int64, queue.device());
  queue.set_bytes(first.bytes(), 0xFF, sizeof(Word));
  Batch<NoteBadIndex> batch;
  for (const auto& [indices, rule] : checks) {
    batch.add(indices.numel(),
              {indices.data<const std::int64_t>(), rule.low, rule.high, rule.exempt.value_or(0),
               rule.exempt.has_value(), rule.ascending, first.data<Word>()});
  }
  batch.run(queue);
  return queue.read(first.data<std::int64_t>());
}

template <class T>
void count_less_in_rows(Queue& queue, const Tensor& sorted, const Tensor& values, bool or_equal,
                        const Tensor& out) {
  const T* const keys = sorted.data<const T>();
  const T* const wanted = values.data<const T>();
  auto* const found = out.data<std::int64_t>();
  const std::int64_t count = sorted.size(-1);
  const bool is_shared = sorted.dim() == 1;
  const std::int64_t width = is_shared ? 1 : values.size(-1);
  for_each(queue, values.numel(), [=] __device__(std::int64_t i) {
    found[i] = count_less(is_shared ? keys : keys + i / width * count, count, wanted[i], or_equal);
  });
}

}  // namespace

std::optional<BadIndex> CudaBackend::find_bad_index(const Tensor& indices, const IndexRule& rule) {
  if (is_known_valid(indices, rule)) return std::nullopt;
  const IndexCheck check{indices, rule};
  const std::int64_t position = first_failure(queue_, {&check, 1});
  if (position < 0) return std::nullopt;
  return BadIndex{position, queue_.read(indices.data<const std::int64_t>() + position)};
}

bool CudaBackend::all_valid(std::span<const IndexCheck> checks) {
  return are_known_valid(checks) || first_failure(queue_, checks) < 0;
}

void CudaBackend::count_below(const Tensor& sorted, const Tensor& values, bool or_equal,
                              const Tensor& out) {
  if (sorted.dtype() == DType::int64)
    return count_less_in_rows<std::int64_t>(queue_, sorted, values, or_equal, out);
  dispatch_wide("count_below", sorted.dtype(),
                [&]<class T>() { count_less_in_rows<T>(queue_, sorted, values, or_equal, out); });
}

void CudaBackend::segment_ids(const Tensor& offsets, const Tensor& out) {
  const auto* const starts = offsets.data<const std::int64_t>();
  auto* const ids = out.data<std::int64_t>();
  const std::int64_t segments = offsets.numel();
  for_each(queue_, out.numel(),
           [=] __device__(std::int64_t i) { ids[i] = segment_of(starts, segments, i); });
}

// Each thread counts its flags, and then writes their positions behind those of the threads before.
Tensor CudaBackend::find_true(const Tensor& mask) {
  const std::int64_t count = mask.numel();
  if (count == 0) return Tensor::empty({0}, DType::int64, mask.device());
  const std::int64_t parts = ceil_div(count, flags_per_thread);
  const Tensor counts = Tensor::empty({1, parts, 1}, DType::int64, mask.device());
  const Tensor running = counts.empty_like(DType::int64);
  const auto* const flags = mask.data<const std::uint8_t>();
  auto* const found = counts.data<std::int64_t>();
  for_each(queue_, parts, [=] __device__(std::int64_t part) {
    int own = 0;
    for_each_set(flags, count, part, [&](std::int64_t) { ++own; });
    found[part] = own;
  });
  cumsum(counts, false, running);

  const auto* const ends = running.data<const std::int64_t>();
  Tensor positions = Tensor::empty({queue_.read(ends + parts - 1)}, DType::int64, mask.device());
  auto* const list = positions.data<std::int64_t>();
  for_each(queue_, parts, [=] __device__(std::int64_t part) {
    std::int64_t next = ends[part] - found[part];
    for_each_set(flags, count, part, [&](std::int64_t position) { list[next++] = position; });
  });
  return positions;
}

}  // namespace ember::detail::cuda
