// Grouping by a least-significant-digit radix sort. An item is one word: some bits of an entry's
// key, above the entry's position or its bag.

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "framework/backend/common/deferred.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/tables.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Item = std::uint64_t;

constexpr int widest_digit = 12;
constexpr std::int64_t items_per_thread = 16384;

int bits_for(std::int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<Item>(std::max<std::int64_t>(count, 2) - 1)));
}

Item low_bits(int count) { return (Item{1} << count) - 1; }

// These two are functions because a lambda would load its captures again after each store.

void count_digits(const Item* items, std::int64_t count, int shift, Item mask,
                  std::int64_t* histogram) {
  for (std::int64_t i = 0; i < count; ++i) ++histogram[items[i] >> shift & mask];
}

void scatter_by_digit(const Item* items, std::int64_t count, int shift, Item mask,
                      std::int64_t* next, Item* sorted) {
  for (std::int64_t i = 0; i < count; ++i) {
    const Item item = items[i];
    sorted[next[item >> shift & mask]++] = item;
  }
}

class Grouper {
 public:
  /// With the `offsets` of bags, `order` names each entry's bag in place of its position. Then a
  /// whole key must fit in an item.
  Grouper(const Tensor& keys, std::int64_t skip, const Tensor& offsets = {})
      : keys_(keys.data<const std::int64_t>()),
        entries_(keys.size(1)),
        offsets_(offsets.data_or_null<const std::int64_t>()),
        bags_(offsets.defined() ? offsets.numel() : 0),
        skips_(skip != skip_nothing),
        position_bits_(bits_for(offsets.defined() ? bags_ : entries_)),
        buffers_(2 * entries_),
        items_(buffers_.data()),
        spare_(buffers_.data() + entries_) {
    const std::int64_t* const first_key = keys_;
    Item* const items = items_;
    std::int64_t count = entries_;
    if (skips_) {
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
    if (std::accumulate(widths.begin(), widths.end(), std::int64_t{0}) <= widest_field &&
        !widths.empty())
      return group_packed(widths);
    if (!skips_) std::iota(items_, items_ + count_, Item{0});
    for (int dim = extents.size() - 1; dim >= 0; --dim) {
      const int bits = bits_for(extents[dim]);
      for (int low = 0; low < bits; low += widest_field)
        sort_by_field(keys_ + dim * entries_, low, std::min(widest_field, bits - low));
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
    for (int dim = widths.size() - 1; dim >= 0; --dim)
      shifts[dim] = std::exchange(top, top + static_cast<int>(widths[dim]));
    sort_by_bits(top - position_bits_,
                 [&](std::int64_t begin, std::int64_t end) { pack(shifts, begin, end); });
    if (widths.size() == 1) {
      return collect<true>(1, [shift = position_bits_](Item item, int /*dim*/) {
        return static_cast<std::int64_t>(item >> shift);
      });
    }
    return collect<true>(widths.size(), [shifts, widths](Item item, int dim) {
      return static_cast<std::int64_t>(item >> shifts[dim] &
                                       low_bits(static_cast<int>(widths[dim])));
    });
  }

  /// Makes the items of a range from whole keys.
  void pack(const Shape& shifts, std::int64_t begin, std::int64_t end) const {
    Item* const items = items_;
    const std::int64_t* const keys = keys_;
    const std::int64_t* const offsets = offsets_;
    const auto entry_at = [items, skips = skips_](std::int64_t i) {
      return skips ? static_cast<std::int64_t>(items[i]) : i;
    };
    const std::int64_t shift = shifts[0];
    const std::int64_t bags = bags_;
    if (bags == 0) {
      for (std::int64_t i = begin; i < end; ++i)
        items[i] = static_cast<Item>(keys[entry_at(i)]) << shift | static_cast<Item>(entry_at(i));
    } else {
      std::int64_t bag = std::upper_bound(offsets, offsets + bags, entry_at(begin)) - offsets - 1;
      for (std::int64_t i = begin; i < end; ++bag) {
        const std::int64_t stop = bag + 1 < bags ? offsets[bag + 1] : entries_;
        for (; i < end && entry_at(i) < stop; ++i)
          items[i] = static_cast<Item>(keys[entry_at(i)]) << shift | static_cast<Item>(bag);
      }
    }
    const Item mask = low_bits(position_bits_);
    for (int dim = 1; dim < shifts.size(); ++dim) {
      const std::int64_t* const key = keys + dim * entries_;
      for (std::int64_t i = begin, by = shifts[dim]; i < end; ++i)
        items[i] |= static_cast<Item>(key[items[i] & mask]) << by;
    }
  }

  void sort_by_field(const std::int64_t* key, int low, int bits) {
    sort_by_bits(bits, [key, low, items = items_, shift = position_bits_](std::int64_t begin,
                                                                          std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const Item position = items[i] & low_bits(shift);
        items[i] = static_cast<Item>(key[position]) >> low << shift | position;
      }
    });
  }

  /// Puts the bits to sort by into a range of the items.
  using Fill = FunctionRef<void(std::int64_t, std::int64_t)>;

  void sort_by_bits(int bits, Fill fill) {
    const std::int64_t passes = ceil_div(bits, std::clamp(bits_for(count_), 4, widest_digit));
    const auto digit = static_cast<int>(ceil_div(bits, passes));
    for (int done = 0; done < bits; done += digit)
      sort_by_digit(position_bits_ + done, digit, done == 0 ? &fill : nullptr);
  }

  void sort_by_digit(int shift, int bits, const Fill* fill) {
    const std::int64_t buckets = std::int64_t{1} << bits;
    const Item mask = low_bits(bits);
    const Scratch<std::int64_t> histograms(parts_ * buckets);
    for_each_part(
        [=, &histograms, items = items_](std::int64_t part, std::int64_t begin, std::int64_t end) {
          if (fill != nullptr) (*fill)(begin, end);
          std::int64_t* const histogram = &histograms[part * buckets];
          std::fill_n(histogram, buckets, 0);
          count_digits(items + begin, end - begin, shift, mask, histogram);
        });
    std::int64_t start = 0;
    for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (std::int64_t part = 0; part < parts_; ++part)
        start += std::exchange(histograms[part * buckets + bucket], start);
    }
    for_each_part([=, &histograms, items = items_, sorted = spare_](
                      std::int64_t part, std::int64_t begin, std::int64_t end) {
      scatter_by_digit(items + begin, end - begin, shift, mask, &histograms[part * buckets],
                       sorted);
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
  const std::int64_t* offsets_;
  std::int64_t bags_;
  bool skips_;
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

SumsById sums_by_id(const DeferredGradient& gradient) {
  // Where only an entry's bag matters, the sort carries that, which spares the sums a look-up.
  DeferredGradient sorted = gradient;
  const bool carries_bags = gradient.offsets.defined() && !gradient.weights.defined() &&
                            !gradient.winners.defined() &&
                            bits_for(gradient.rows) + bits_for(gradient.offsets.numel()) <= 64;
  const Tensor offsets = carries_bags ? std::exchange(sorted.offsets, {}) : Tensor();
  const Groups groups =
      Grouper(gradient.ids.unsqueeze(0), gradient.skip, offsets).group({gradient.rows});
  return {groups.keys.select(0, 0), gather_for(sorted, groups)};
}

}  // namespace ember::detail::cpu
