// Sorting, by order-preserving unsigned keys. Short lines are ranked by counting, and long ones go
// through the radix sort of `group`. Where only a few elements are wanted, they are selected.

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/formulas/sort_key.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/reduce/sort.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Counts the keys that precede each, without branches. Both arrays are padded to whole vectors.
template <class Key>
void rank_keys(const Key* keys, std::int64_t length, Key* ranks) {
  const hn::ScalableTag<Key> tag;
  constexpr std::int64_t lanes = hn::MaxLanes(hn::ScalableTag<Key>());
  for (std::int64_t first = 0; first < length; first += lanes) {
    const auto own = hn::LoadU(tag, keys + first);
    const auto positions = hn::Iota(tag, static_cast<Key>(first));
    auto count = hn::Zero(tag);
    for (std::int64_t i = 0; i < length; ++i) {
      const auto key = hn::Set(tag, keys[i]);
      const auto is_earlier = hn::Lt(hn::Set(tag, static_cast<Key>(i)), positions);
      const auto precedes = hn::Or(hn::Lt(key, own), hn::And(hn::Eq(key, own), is_earlier));
      count = hn::Sub(count, hn::VecFromMask(tag, precedes));
    }
    hn::StoreU(count, tag, ranks + first);
  }
}

std::int64_t vector_bytes() { return Pack<float>::lanes * 4; }

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {
namespace {

/// The fewest elements per task.
constexpr std::int64_t grain = 8192;
constexpr std::int64_t shortest_for_radix = 128;
/// Ranking takes quadratic time, and pays for keys that fill up to this many vectors.
constexpr std::int64_t most_ranked_vectors = 16;
constexpr std::int64_t longest_ranked = 256;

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
    const auto bit = [](bool condition) { return condition ? 1 : 0; };  // so that nothing branches
    return (bit(a.key < b.key) | (bit(a.key == b.key) & bit(a.position < b.position))) != 0;
  }
};

/// `std::nth_element`, after partitions without branches have narrowed the range.
void select_nth(Entry* begin, Entry* nth, Entry* end) {
  for (int round = 0; round < 48 && end - begin > 16; ++round) {
    std::array samples{begin, begin + (end - begin) / 2, end - 1};
    std::ranges::sort(samples, [](const Entry* a, const Entry* b) { return *a < *b; });
    std::swap(*samples[1], end[-1]);
    const Entry pivot = end[-1];
    Entry* split = begin;
    for (Entry* next = begin; next != end - 1; ++next) {
      const Entry entry = std::exchange(*next, *split);
      *split = entry;
      split += entry < pivot ? 1 : 0;
    }
    std::swap(*split, end[-1]);
    if (split == nth) return;
    (split < nth ? begin : end) = split;
  }
  std::nth_element(begin, nth, end);
}

/// Leaves those of ranks [first, last) at these places of `entries`. Whenever those fill up, all
/// but the best are dropped, and what cannot beat them is passed over from then on.
template <class T>
void select_ranks(const Line<T>& line, std::int64_t first, std::int64_t last,
                  std::span<Entry> entries) {
  Entry* const begin = entries.data();
  Entry* const worst = begin + last - 1;
  Entry* const full = begin + entries.size();
  Entry* end = begin;
  std::int64_t i = 0;
  for (; end != full; ++i) *end++ = {line.key(i), i};
  do {
    select_nth(begin, worst, end);
    end = worst + 1;
    for (const std::uint64_t limit = worst->key; i < line.length && end != full; ++i) {
      if (const SortKey<T> key = line.key(i); key < limit) *end++ = {key, i};
    }
  } while (end != worst + 1);
  if (first == 0) return std::sort(begin, worst);
  std::partial_sort(std::reverse_iterator(worst), std::reverse_iterator(begin + first),
                    std::reverse_iterator(begin),
                    [](const Entry& a, const Entry& b) { return b < a; });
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
void sort_lines(const Tensor& input, bool descending, std::int64_t first, const Tensor& values,
                const Tensor& indices, Backend& backend) {
  const std::array firsts{input.layout().select(input.dim() - 1, 0),
                          values.layout().select(input.dim() - 1, 0),
                          indices.layout().select(input.dim() - 1, 0)};
  const LoopPlan lines(firsts[0].shape, std::array{&firsts[0], &firsts[1], &firsts[2]});
  const std::int64_t length = input.size(-1);
  const std::int64_t count = values.size(-1);
  const std::int64_t last = first + count;
  const std::int64_t lanes = EMBER_FOR_TARGET(vector_bytes)() / std::int64_t{sizeof(SortKey<T>)};
  const bool by_ranks =
      length <= std::min(most_ranked_vectors * lanes, longest_ranked) && last > length / 16;
  const bool by_radix = !by_ranks && length >= shortest_for_radix && count > length / 16;
  const auto rank = EMBER_FOR_TARGET(rank_keys<SortKey<T>>);

  parallel_for(lines.count(), ceil_div(grain, length), [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t room =
        by_ranks || by_radix ? 1 : std::min(length, (first > 0 ? 4 : 2) * last + 16);
    const Scratch<Entry> entries(room);
    std::array<SortKey<T>, longest_ranked> keys{};
    std::array<SortKey<T>, longest_ranked> ranks{};
    std::array<int, longest_ranked> by_rank{};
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
      if (by_ranks) {
        for (std::int64_t i = 0; i < length; ++i) keys[i] = line.key(i);
        rank(keys.data(), length, ranks.data());
        for (std::int64_t i = 0; i < length; ++i) by_rank[ranks[i]] = static_cast<int>(i);
        for (std::int64_t i = 0; i < count; ++i) put(i, by_rank[first + i]);
      } else if (by_radix) {
        const Tensor order = radix_order(line, backend);
        const std::int64_t* const positions = order.data<std::int64_t>() + first;
        parallel_for(count, 8 * grain, [&](std::int64_t low, std::int64_t high) {
          for (std::int64_t i = low; i < high; ++i) put(i, positions[i]);
        });
      } else {
        select_ranks(line, first, last, {entries.data(), entries.data() + room});
        for (std::int64_t i = 0; i < count; ++i) put(i, entries[first + i].position);
      }
    }
  });
}

}  // namespace

void CpuBackend::sort(const Tensor& input, bool descending, std::int64_t first,
                      const Tensor& values, const Tensor& indices) {
  if (values.numel() == 0) return;
  dispatch(input.dtype(),
           [&]<class T>() { sort_lines<T>(input, descending, first, values, indices, *this); });
}

}  // namespace ember::detail::cpu
#endif
