// Padding in one pass: each row of the result gets its margins while it is in cache.

#include <algorithm>
#include <cstring>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/elementwise/tile_operand.hpp"
#include "framework/backend/plans/padding.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t padding_grain = 32768;

/// The index that `i` repeats, where both count from the middle's first. -1 is the constant.
std::int64_t origin_of(std::int64_t i, std::int64_t extent, PadPlan::Mode mode) {
  if (i >= 0 && i < extent) return i;
  switch (mode) {
    case PadPlan::Mode::reflect: return i < 0 ? -i : 2 * (extent - 1) - i;
    case PadPlan::Mode::replicate: return i < 0 ? 0 : extent - 1;
    case PadPlan::Mode::circular: return i < 0 ? i + extent : i - extent;
    default: return -1;
  }
}

/// The source of a matrix of the result, or null if it is all the constant.
template <class Word>
const Word* matrix_origin(const PadPlan& plan, const Tensor& from, const Tensor& to,
                          std::int64_t matrix) {
  const Word* first = from.data<const Word>();
  for (int dim = to.dim() - 3; dim >= 0; matrix /= to.size(dim--)) {
    const std::int64_t i =
        origin_of(matrix % to.size(dim) - plan.before[dim], from.size(dim), plan.mode);
    if (i < 0) return nullptr;
    first += i * from.stride(dim);
  }
  return first;
}

template <class Word>
void pad_rows(const PadPlan& plan, const Tensor& from, const Tensor& to, Word constant,
              std::int64_t begin, std::int64_t end) {
  const PadPlan::Mode mode = plan.mode;
  const std::int64_t height = from.size(-2), width = from.size(-1), pitch = from.stride(-2);
  const std::int64_t top = plan.before[-2], left = plan.before[-1], right = plan.after[-1];
  Word* target = to.data<Word>() + begin * to.size(-1);
  for (std::int64_t row = begin; row < end;) {
    const Word* const matrix = matrix_origin<Word>(plan, from, to, row / to.size(-2));
    const std::int64_t first = row % to.size(-2);
    const std::int64_t last = std::min(to.size(-2), first + end - row);
    for (std::int64_t y = first; y < last; ++y, target += left + width + right) {
      const std::int64_t i = origin_of(y - top, height, mode);
      if (matrix == nullptr || i < 0) {
        std::fill_n(target, left + width + right, constant);
        continue;
      }
      const Word* const source = matrix + i * pitch;
      const auto margin = [&](std::int64_t start, std::int64_t stop) {
        for (std::int64_t x = start; x < stop; ++x)
          target[left + x] =
              mode == PadPlan::Mode::constant ? constant : source[origin_of(x, width, mode)];
      };
      margin(-left, 0);
      std::memcpy(target + left, source, static_cast<std::size_t>(width) * sizeof(Word));
      margin(width, width + right);
    }
    row += last - first;
  }
}

}  // namespace

void CpuBackend::pad(const PadPlan& plan, const Tensor& from, const Tensor& to) {
  // Where rows are tiny, huge or keep their length, the default's further passes cost little.
  if (from.dim() < 2 || from.numel() == 0 || from.stride(-1) != 1 || from.size(-1) < shortest_run ||
      to.size(-1) == from.size(-1) || to.size(-1) > padding_grain)
    return Backend::pad(plan, from, to);
  with_word(size_of(to.dtype()), [&]<class Word>(Word constant) {
    std::memcpy(&constant, Splat(plan.value, to.dtype()).bytes, sizeof constant);
    parallel_for(to.numel() / to.size(-1), padding_grain / to.size(-1),
                 [&](std::int64_t begin, std::int64_t end) {
                   pad_rows(plan, from, to, constant, begin, end);
                 });
  });
}

}  // namespace ember::detail::cpu
