// Grouping by a least-significant-digit radix sort. An item is one word: some bits of an entry's
// key, above the entry's position.

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Item = std::uint64_t;

constexpr int widest_digit = 11;
constexpr std::int64_t items_per_thread = 16384;

int bits_for(std::int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<Item>(std::max<std::int64_t>(count, 2) - 1)));
}

Item low_bits(int count) { return (Item{1} << count) - 1; }

class Grouper {
 public:
  Grouper(const Tensor& keys, std::int64_t skip)
      : keys_(keys.data<const std::int64_t>()),
        entries_(keys.size(1)),
        position_bits_(bits_for(entries_)),
        buffers_(2 * entries_),
        items_(buffers_.data()),
        spare_(buffers_.data() + entries_) {
    const std::int64_t* const first_key = keys_;
    Item* const items = items_;
    std::int64_t count = entries_;
    if (skip == skip_nothing) {
      std::iota(items, items + count, Item{0});
    } else {
      count = 0;
      for (std::int64_t entry = 0, end = entries_; entry < end; ++entry) {
        items[count] = static_cast<Item>(entry);
        count += first_key[entry] != skip ? 1 : 0;
      }
    }
    count_ = count;
    // A sort has one right answer, so the split may follow the number of threads.
    const std::int64_t parts =
        std::clamp<std::int64_t>(count / items_per_thread, 1, get_num_threads());
    part_size_ = std::max<std::int64_t>(ceil_div(count, parts), 1);
    parts_ = ceil_div(count, part_size_);
  }

  Groups group(const Shape& extents) {
    const int widest_field = 64 - position_bits_;
    Shape widths = extents;
    for (std::int64_t& width : widths) width = bits_for(width);
    if (widths.size() > 1 &&
        std::accumulate(widths.begin(), widths.end(), std::int64_t{0}) <= widest_field)
      return group_packed(widths);
    for (int dim = extents.size() - 1; dim >= 0; --dim) {
      const int bits = bits_for(extents[dim]);
      for (int low = 0; low < bits; low += widest_field)
        sort_by_field(keys_ + dim * entries_, low, std::min(widest_field, bits - low));
    }
    if (extents.size() == 1 && bits_for(extents[0]) <= widest_field) {
      const int shift = position_bits_;
      return collect<true>(
          1, [shift](Item item, int /*dim*/) { return static_cast<std::int64_t>(item >> shift); });
    }
    return collect<false>(extents.size(), [keys = keys_, entries = entries_,
                                           mask = low_bits(position_bits_)](Item item, int dim) {
      return keys[dim * entries + static_cast<std::int64_t>(item & mask)];
    });
  }

 private:
  template <class Body>
  void for_each_part(Body body) const {
    parallel_for(count_, part_size_, [&](std::int64_t begin, std::int64_t end) {
      body(begin / part_size_, begin, end);
    });
  }

  /// For keys whose fields, of these widths, all fit in an item.
  Groups group_packed(const Shape& widths) {
    Shape shifts = widths;
    int top = position_bits_;
    for (int dim = widths.size() - 1; dim >= 0; --dim) {
      shifts[dim] = std::exchange(top, top + static_cast<int>(widths[dim]));
      for_each_part(
          [key = keys_ + dim * entries_, shift = shifts[dim], items = items_,
           mask = low_bits(position_bits_)](std::int64_t, std::int64_t begin, std::int64_t end) {
            for (std::int64_t i = begin; i < end; ++i)
              items[i] |= static_cast<Item>(key[items[i] & mask]) << shift;
          });
    }
    sort_by_bits(top - position_bits_);
    return collect<true>(widths.size(), [shifts, widths](Item item, int dim) {
      return static_cast<std::int64_t>(item >> shifts[dim] &
                                       low_bits(static_cast<int>(widths[dim])));
    });
  }

  void sort_by_field(const std::int64_t* key, int low, int bits) {
    for_each_part([key, low, items = items_, shift = position_bits_](
                      std::int64_t, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const Item position = items[i] & low_bits(shift);
        items[i] = static_cast<Item>(key[position]) >> low << shift | position;
      }
    });
    sort_by_bits(bits);
  }

  void sort_by_bits(int bits) {
    const std::int64_t passes = ceil_div(bits, std::clamp(bits_for(count_), 4, widest_digit));
    const auto digit = static_cast<int>(ceil_div(bits, passes));
    for (int done = 0; done < bits; done += digit) sort_by_digit(position_bits_ + done, digit);
  }

  void sort_by_digit(int shift, int bits) {
    const std::int64_t buckets = std::int64_t{1} << bits;
    const Item mask = low_bits(bits);
    const Scratch<std::int64_t> histograms(parts_ * buckets);
    for_each_part(
        [=, &histograms, items = items_](std::int64_t part, std::int64_t begin, std::int64_t end) {
          std::int64_t* const histogram = &histograms[part * buckets];
          std::fill_n(histogram, buckets, 0);
          for (std::int64_t i = begin; i < end; ++i) ++histogram[items[i] >> shift & mask];
        });
    std::int64_t start = 0;
    for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (std::int64_t part = 0; part < parts_; ++part)
        start += std::exchange(histograms[part * buckets + bucket], start);
    }
    for_each_part([=, &histograms, items = items_, sorted = spare_](
                      std::int64_t part, std::int64_t begin, std::int64_t end) {
      std::int64_t* const next = &histograms[part * buckets];
      for (std::int64_t i = begin; i < end; ++i) {
        const Item item = items[i];
        sorted[next[item >> shift & mask]++] = item;
      }
    });
    std::swap(items_, spare_);
  }

  /// Each part notes where its groups start, and then writes them behind those of the parts before.
  template <bool items_hold_keys, class KeyOf>
  Groups collect(int dims, KeyOf key_of) const {
    Groups groups{{}, {}, Tensor::empty({count_}, DType::int64)};
    const Item* const items = items_;
    Item* const starts = spare_;
    SmallBlockVector<std::int64_t> before(static_cast<std::size_t>(parts_) + 1);
    for_each_part(
        [=, &before, order = groups.order.data<std::int64_t>(), mask = low_bits(position_bits_)](
            std::int64_t part, std::int64_t begin, std::int64_t end) {
          std::int64_t found = 0;
          for (std::int64_t i = begin; i < end; ++i) {
            const Item item = items[i];
            const Item previous = items[std::max<std::int64_t>(i - 1, 0)];
            bool is_new = i == 0;
            if constexpr (items_hold_keys) is_new |= (item ^ previous) > mask;
            for (int dim = 0; dim < dims && !items_hold_keys; ++dim)
              is_new |= key_of(item, dim) != key_of(previous, dim);
            order[i] = static_cast<std::int64_t>(item & mask);
            starts[begin + found] = static_cast<Item>(i);
            found += is_new ? 1 : 0;
          }
          before[part + 1] = found;
        });
    std::partial_sum(before.begin(), before.end(), before.begin());

    const std::int64_t total = before.back();
    groups.keys = Tensor::empty({dims, total}, DType::int64);
    groups.offsets = Tensor::empty({total}, DType::int64);
    for_each_part([=, &before, keys = groups.keys.data<std::int64_t>(),
                   offsets = groups.offsets.data<std::int64_t>()](
                      std::int64_t part, std::int64_t begin, std::int64_t) {
      const Item* start = starts + begin;
      for (std::int64_t group = before[part], last = before[part + 1]; group < last;
           ++group, ++start) {
        offsets[group] = static_cast<std::int64_t>(*start);
        for (int dim = 0; dim < dims; ++dim) keys[dim * total + group] = key_of(items[*start], dim);
      }
    });
    return groups;
  }

  const std::int64_t* keys_;
  std::int64_t entries_;
  int position_bits_;
  Scratch<Item> buffers_;
  Item* items_;
  Item* spare_;
  std::int64_t count_ = 0;
  std::int64_t part_size_ = 1;
  std::int64_t parts_ = 0;
};

}  // namespace

Groups CpuBackend::group(const Tensor& keys, const Shape& extents, std::int64_t skip) {
  return Grouper(keys, skip).group(extents);
}

}  // namespace ember::detail::cpu
