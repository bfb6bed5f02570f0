// Sorting, by order-preserving unsigned keys. Long lines go through the radix sort of `group`.
// Short ones, and those of which only a few elements are wanted, are sorted by comparison.

#include <algorithm>
#include <array>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/formulas/sort_key.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {
namespace {

/// The fewest elements per task.
constexpr std::int64_t grain = 8192;
constexpr std::int64_t shortest_for_radix = 128;

template <class T>
struct Line {
  const T* data;
  std::int64_t length;
  std::int64_t stride;
  SortKey<T> flip;  ///< all ones for a descending order

  [[nodiscard]] SortKey<T> key(std::int64_t i) const { return sort_key(data[i * stride]) ^ flip; }
};

/// A key and its element's position, which settles ties.
struct Entry {
  std::uint64_t key;
  std::int64_t position;

  friend bool operator<(const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.position < b.position;
  }
};

/// Leaves the first `count` in order at the front of `entries`. Whenever those fill up, all but the
/// best are dropped, and what cannot beat them is passed over from then on.
template <class T>
void select_first(const Line<T>& line, std::int64_t count, std::span<Entry> entries) {
  auto end = entries.begin();
  const auto keep_best = [&] {
    std::nth_element(entries.begin(), entries.begin() + count - 1, end);
    end = entries.begin() + count;
  };
  std::int64_t i = 0;
  for (; end != entries.end(); ++i) *end++ = {line.key(i), i};
  while (end - entries.begin() > count) {
    keep_best();
    for (const std::uint64_t worst = end[-1].key; i < line.length && end != entries.end(); ++i) {
      if (const SortKey<T> key = line.key(i); key < worst) *end++ = {key, i};
    }
  }
  std::sort(entries.begin(), end);
}

/// The positions of all elements, in order.
template <class T>
Tensor radix_order(const Line<T>& line, Backend& backend) {
  constexpr bool is_wide = sizeof(SortKey<T>) == 8;
  constexpr std::int64_t half = std::int64_t{1} << 32;
  const Shape extents = is_wide ? Shape{half, half} : Shape{half};
  const Tensor keys = Tensor::empty({extents.size(), line.length}, DType::int64);
  parallel_for(line.length, 8 * grain,
               [line, to = keys.data<std::int64_t>()](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   const std::uint64_t key = line.key(i);
                   to[i] = static_cast<std::int64_t>(is_wide ? key / half : key);
                   if (is_wide) to[line.length + i] = static_cast<std::int64_t>(key % half);
                 }
               });
  return backend.group(keys, extents, skip_nothing).order;
}

template <class T>
void sort_lines(const Tensor& input, bool descending, const Tensor& values, const Tensor& indices,
                Backend& backend) {
  const std::array firsts{input.layout().select(input.dim() - 1, 0),
                          values.layout().select(input.dim() - 1, 0),
                          indices.layout().select(input.dim() - 1, 0)};
  const LoopPlan lines(firsts[0].shape, std::array{&firsts[0], &firsts[1], &firsts[2]});
  const std::int64_t length = input.size(-1);
  const std::int64_t count = values.size(-1);
  const bool by_radix = length >= shortest_for_radix && count > length / 16;

  parallel_for(lines.count(), ceil_div(grain, length), [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t room = by_radix ? 1 : std::min(length, 2 * count + 16);
    const Scratch<Entry> entries(room);
    LoopCursor cursor(lines, 0, begin);
    for (std::int64_t row = begin; row < end; ++row, cursor.advance()) {
      const Line<T> line{input.data<T>() + cursor.offset(0), length, input.stride(-1),
                         descending ? ~SortKey<T>{0} : 0};
      const auto put = [line, value = values.data<T>() + cursor.offset(1),
                        value_step = values.stride(-1),
                        index = indices.data<std::int64_t>() + cursor.offset(2),
                        index_step = indices.stride(-1)](std::int64_t i, std::int64_t position) {
        value[i * value_step] = line.data[position * line.stride];
        index[i * index_step] = position;
      };
      if (by_radix) {
        const Tensor order = radix_order(line, backend);
        const std::int64_t* const positions = order.data<std::int64_t>();
        parallel_for(count, 8 * grain, [&](std::int64_t first, std::int64_t last) {
          for (std::int64_t i = first; i < last; ++i) put(i, positions[i]);
        });
      } else {
        select_first(line, count, {entries.data(), entries.data() + room});
        for (std::int64_t i = 0; i < count; ++i) put(i, entries[i].position);
      }
    }
  });
}

}  // namespace

void CpuBackend::sort(const Tensor& input, bool descending, const Tensor& values,
                      const Tensor& indices) {
  if (values.numel() == 0) return;
  dispatch(input.dtype(),
           [&]<class T>() { sort_lines<T>(input, descending, values, indices, *this); });
}

}  // namespace ember::detail::cpu
