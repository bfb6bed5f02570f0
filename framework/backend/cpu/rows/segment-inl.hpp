// Reduces the rows of one segment, a block of columns at a time, in registers. Compiled once per
// target.

#if defined(EMBER_SEGMENT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_SEGMENT_INL
#undef EMBER_SEGMENT_INL
#else
#define EMBER_SEGMENT_INL
#endif

#include <algorithm>
#include <bit>

#include "framework/backend/cpu/rows/prefetch.hpp"
#include "framework/backend/cpu/vector/dequantize-inl.hpp"
#include "framework/backend/plans/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// A GatherReduce that gives `S`, as plain pointers. Its table holds `Stored`: `S`, or 8-bit codes.
template <class S, class Stored>
class SegmentReducer {
  using T = Widened<S>;
  using P = Pack<T>;
  static constexpr bool is_quantized = std::same_as<Stored, std::uint8_t>;

 public:
  SegmentReducer(const GatherReduce& plan, const Tensor& table)
      : table_(table.data<const Stored>()),
        more_rows_(plan.more_rows.data_or_null<const Stored>()),
        scale_offset_(plan.scale_offset.data_or_null<const float>()),
        own_rows_(more_rows_ != nullptr ? table.size(0) : INT64_MAX),
        row_stride_(table.stride(0)),
        width_(table.size(1)),
        slots_(plan.slots),
        skip_(plan.skip),
        order_(plan.order.data_or_null<const std::int64_t>()),
        rows_(plan.rows.data_or_null<const std::int64_t>()),
        weights_(plan.weights.data_or_null<const S>()),
        only_where_(plan.only_where.data_or_null<const std::int64_t>()),
        prefetches_(table.size(0) * row_stride_ * size_of(table.dtype()) > cached_table_bytes) {}

  /// The entries in [begin, end) that are not skipped.
  [[nodiscard]] HWY_INLINE std::int64_t count(std::int64_t begin, std::int64_t end) const {
    std::int64_t counted = end - begin;
    if (skip_ == skip_nothing) return counted;
    for (std::int64_t slot = begin; slot < end; ++slot)
      counted -= row_of(entry_at(slot)) == skip_ ? 1 : 0;
    return counted;
  }

  template <class Out>
  HWY_INLINE void sum(std::int64_t begin, std::int64_t end, std::int64_t divisor, Out* out) const {
    std::int64_t column = 0;
    for (; column + wide * P::lanes <= width_; column += wide * P::lanes)
      sum_block<wide>(begin, end, column, divisor, out);
    for (; column < width_; column += P::lanes) sum_block<1>(begin, end, column, divisor, out);
  }

  /// Of a segment that counts at least one entry.
  template <bool tracks_winners>
  HWY_INLINE void max(std::int64_t begin, std::int64_t end, S* out, std::int64_t* winners) const {
    while (row_of(entry_at(begin)) == skip_) ++begin;
    std::int64_t column = 0;
    for (; column + wide * P::lanes <= width_; column += wide * P::lanes)
      max_block<wide, tracks_winners>(begin, end, column, out, winners);
    for (; column < width_; column += P::lanes)
      max_block<1, tracks_winners>(begin, end, column, out, winners);
  }

 private:
  static constexpr int wide = P::lanes * sizeof(T) >= 64 ? 4 : 8;  ///< packs per block
  /// A longer sum is added up in pieces of this many rows, and the pieces in double.
  static constexpr std::int64_t piece = 64;
  static constexpr std::int64_t cached_table_bytes = 1 << 20;

  /// A slot's distance from its segment's start. Its bits travel in a Pack.
  using Distance = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  [[nodiscard]] HWY_INLINE std::int64_t entry_at(std::int64_t slot) const {
    return order_ != nullptr ? order_[slot] : slot;
  }
  [[nodiscard]] HWY_INLINE std::int64_t row_of(std::int64_t entry) const {
    return rows_ != nullptr ? rows_[entry] : entry;
  }

  [[nodiscard]] HWY_INLINE const Stored* address_of(std::int64_t row) const {
    const bool is_own = row < own_rows_;
    return (is_own ? table_ : more_rows_) +
           (is_own ? row * row_stride_ : (row - own_rows_) * width_);
  }

  /// Only single packs can be partial.
  template <int packs>
  [[nodiscard]] HWY_INLINE std::int64_t lanes_at(std::int64_t column) const {
    return packs > 1 ? P::lanes : std::min(P::lanes, width_ - column);
  }

  /// Entries that are out of order make `rows_` a scattered read too, which must come first.
  HWY_INLINE void prefetch_for(std::int64_t slot) const {
    if (order_ != nullptr && rows_ != nullptr)
      __builtin_prefetch(rows_ + order_[slot + 2 * prefetch_distance]);
    if (!prefetches_) return;
    const std::int64_t row = row_of(entry_at(slot + prefetch_distance));
    prefetch_row(address_of(row), width_);
    if constexpr (is_quantized) prefetch_row(scale_offset_ + 2 * row, 2);
  }

  /// Loads a block of the slot's row, unless it is skipped. `is_plain` promises neither weights nor
  /// `only_where`.
  template <bool is_plain = false, int packs>
  HWY_INLINE bool fetch(std::int64_t slot, std::int64_t column, P (&values)[packs]) const {
    if (column == 0 && slot + 2 * prefetch_distance < slots_) prefetch_for(slot);
    const std::int64_t entry = entry_at(slot);
    const std::int64_t row = row_of(entry);
    if (row == skip_) return false;
    const std::int64_t lanes = lanes_at<packs>(column);
    const Stored* const block = address_of(row) + column;
    for (int k = 0; k < packs; ++k) {
      if constexpr (is_quantized) {
        const float* const pair = scale_offset_ + 2 * row;
        values[k] = load_dequantized(block + k * P::lanes, lanes, pair[0], pair[1]);
      } else {
        values[k] = load(block + k * P::lanes, lanes);
      }
    }
    if constexpr (is_plain) return true;
    if (HWY_UNLIKELY(weights_ != nullptr)) {
      for (P& value : values) value = value * T{weights_[entry]};
    }
    if (HWY_UNLIKELY(only_where_ != nullptr)) {
      HWY_ALIGN T chosen[packs * P::lanes] = {};
      mark_equal(only_where_ + row * width_ + column, entry, packs * lanes, chosen);
      for (int k = 0; k < packs; ++k)
        values[k] = select(load(chosen + k * P::lanes) != 0, values[k], 0);
    }
    return true;
  }

  static HWY_NOINLINE void mark_equal(const std::int64_t* entries, std::int64_t entry,
                                      std::int64_t count, T* marks) {
    for (std::int64_t i = 0; i < count; ++i) marks[i] = entries[i] == entry ? 1 : 0;
  }

  template <int packs>
  HWY_INLINE void add_up(std::int64_t begin, std::int64_t end, std::int64_t column,
                         P (&sums)[packs]) const {
    // Without branches between the loads and the additions, the sums stay in registers.
    if (weights_ == nullptr && only_where_ == nullptr)
      return add_rows<true>(begin, end, column, sums);
    add_rows<false>(begin, end, column, sums);
  }

  template <bool is_plain, int packs>
  HWY_INLINE void add_rows(std::int64_t begin, std::int64_t end, std::int64_t column,
                           P (&sums)[packs]) const {
    for (std::int64_t slot = begin; slot < end; ++slot) {
      P values[packs];
      if (!fetch<is_plain>(slot, column, values)) continue;
      for (int k = 0; k < packs; ++k) sums[k] = sums[k] + values[k];
    }
  }

  template <int packs>
  HWY_NOINLINE void add_up_pieces(std::int64_t begin, std::int64_t end, std::int64_t column,
                                  T* result) const {
    double totals[packs * P::lanes] = {};
    for (; begin < end; begin += piece) {
      P sums[packs];
      add_up(begin, std::min(end, begin + piece), column, sums);
      for (int k = 0; k < packs; ++k) store(sums[k], result + k * P::lanes);
      for (std::int64_t i = 0; i < packs * P::lanes; ++i) totals[i] += result[i];
    }
    for (std::int64_t i = 0; i < packs * P::lanes; ++i) result[i] = static_cast<T>(totals[i]);
  }

  template <int packs, class Out>
  HWY_INLINE void sum_block(std::int64_t begin, std::int64_t end, std::int64_t column,
                            std::int64_t divisor, Out* out) const {
    P sums[packs];
    if (HWY_LIKELY(end - begin <= piece)) {
      add_up(begin, end, column, sums);
    } else {
      HWY_ALIGN T totals[packs * P::lanes];
      add_up_pieces<packs>(begin, end, column, totals);
      for (int k = 0; k < packs; ++k) sums[k] = load(totals + k * P::lanes);
    }
    for (int k = 0; k < packs; ++k) {
      store(divisor > 1 ? sums[k] / divisor : sums[k], out + column + k * P::lanes,
            lanes_at<packs>(column));
    }
  }

  template <int packs, bool tracks_winners>
  HWY_INLINE void max_block(std::int64_t begin, std::int64_t end, std::int64_t column, S* out,
                            std::int64_t* winners) const {
    P best[packs];
    P best_at[packs];
    fetch(begin, column, best);
    for (std::int64_t slot = begin + 1; slot < end; ++slot) {
      P values[packs];
      if (!fetch(slot, column, values)) continue;
      const P here = std::bit_cast<T>(static_cast<Distance>(slot - begin));
      for (int k = 0; k < packs; ++k) {
        const Mask<T> stays = best[k] >= values[k] || isnan(best[k]);
        best[k] = select(stays, best[k], values[k]);
        if constexpr (tracks_winners) best_at[k] = select(stays, best_at[k], here);
      }
    }
    const std::int64_t lanes = lanes_at<packs>(column);
    for (int k = 0; k < packs; ++k) {
      store(best[k], out + column + k * P::lanes, lanes);
      if constexpr (tracks_winners) {
        HWY_ALIGN T distances[P::lanes];
        store(best_at[k], distances);
        for (std::int64_t i = 0; i < lanes; ++i) {
          winners[column + k * P::lanes + i] =
              entry_at(begin + static_cast<std::int64_t>(std::bit_cast<Distance>(distances[i])));
        }
      }
    }
  }

  const Stored* table_;
  const Stored* more_rows_;
  const float* scale_offset_;
  std::int64_t own_rows_;
  std::int64_t row_stride_;
  std::int64_t width_;
  std::int64_t slots_;
  std::int64_t skip_;
  const std::int64_t* order_;
  const std::int64_t* rows_;
  const S* weights_;
  const std::int64_t* only_where_;
  bool prefetches_;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
