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

/// Whether one look-up gives a slot's row, which then counts as it is.
inline bool is_plain_reduction(const GatherReduce& plan) {
  return plan.order.defined() != plan.rows.defined() && !plan.weights.defined() &&
         !plan.only_where.defined() && !plan.more_rows.defined();
}

/// Neighbouring segments, which share the cost of setting up a block of columns.
struct SegmentTile {
  /// Few, so that the prefetches of what takes their sums overlap with reducing the next.
  static constexpr std::int64_t capacity = 8;

  std::int64_t count;
  std::int64_t bounds[capacity + 1];  ///< segment i takes the slots from `bounds[i]` up to the next
  const std::int64_t* divisors;       ///< optional
};

/// A GatherReduce that gives `S`, as plain pointers. Its table holds `Stored`: `S`, or 8-bit codes.
/// With `is_plain`, the plan is a plain reduction.
template <class S, class Stored, bool is_plain>
class SegmentReducer {
  using T = Widened<S>;
  using P = Pack<T>;
  static constexpr bool is_quantized = std::same_as<Stored, std::uint8_t>;

 public:
  /// `chosen` stands for `only_where`, with a bit for each column of each entry.
  SegmentReducer(const GatherReduce& plan, const Tensor& table, const Tensor& chosen)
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
        picks_(order_ != nullptr ? order_ : rows_),
        chosen_(chosen.data_or_null<const std::int64_t>()),
        words_(ceil_div(width_, 64)),
        prefetches_(table.size(0) * row_stride_ * size_of(table.dtype()) > cached_table_bytes) {}

  /// The entries in [begin, end) that are not skipped.
  [[nodiscard]] HWY_INLINE std::int64_t count(std::int64_t begin, std::int64_t end) const {
    std::int64_t counted = end - begin;
    if (skip_ == skip_nothing) return counted;
    for (std::int64_t slot = begin; slot < end; ++slot) counted -= row_at(slot) == skip_ ? 1 : 0;
    return counted;
  }

  template <class Out>
  HWY_INLINE void sum(const SegmentTile& tile, Out* out, std::int64_t out_stride) const {
    std::int64_t column = 0;
    if constexpr (is_plain && has_long_packs) {
      for (; column + 16 * P::lanes <= width_; column += 16 * P::lanes)
        sum_block<16>(tile, column, out + column, out_stride);
    }
    for (; column + wide * P::lanes <= width_; column += wide * P::lanes)
      sum_block<wide>(tile, column, out + column, out_stride);
    for (; column < width_; column += P::lanes)
      sum_block<1>(tile, column, out + column, out_stride);
  }

  /// Of a segment that counts at least one entry.
  template <bool tracks_winners>
  HWY_INLINE void max(std::int64_t begin, std::int64_t end, S* out, std::int64_t* winners) const {
    while (row_at(begin) == skip_) ++begin;
    std::int64_t column = 0;
    for (; column + wide * P::lanes <= width_; column += wide * P::lanes)
      max_block<wide, tracks_winners>(begin, end, column, out, winners);
    for (; column < width_; column += P::lanes)
      max_block<1, tracks_winners>(begin, end, column, out, winners);
  }

 private:
  static constexpr bool has_long_packs = P::lanes * sizeof(T) >= 64;
  static constexpr int wide = has_long_packs ? 4 : 8;  ///< packs per block
  /// A longer sum is added up in pieces of this many rows, and the pieces in double.
  static constexpr std::int64_t piece = 64;
  static constexpr std::int64_t cached_table_bytes = 1 << 20;

  /// A slot's distance from its segment's start. Its bits travel in a Pack.
  using Distance = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  [[nodiscard]] HWY_INLINE std::int64_t entry_at(std::int64_t slot) const {
    return order_ != nullptr ? order_[slot] : slot;
  }
  [[nodiscard]] HWY_INLINE std::int64_t row_at(std::int64_t slot) const {
    if constexpr (is_plain) return picks_[slot];
    return rows_ != nullptr ? rows_[entry_at(slot)] : entry_at(slot);
  }

  [[nodiscard]] HWY_INLINE const Stored* address_of(std::int64_t row) const {
    if constexpr (is_plain) return table_ + row * row_stride_;
    const bool is_own = row < own_rows_;
    return (is_own ? table_ : more_rows_) +
           (is_own ? row * row_stride_ : (row - own_rows_) * width_);
  }

  /// Only single packs can be partial.
  template <int packs>
  [[nodiscard]] HWY_INLINE std::int64_t lanes_at(std::int64_t column) const {
    return packs > 1 ? P::lanes : std::min(P::lanes, width_ - column);
  }

  /// Entries that are out of order make `rows_` and its like scattered reads, which come first.
  HWY_INLINE void prefetch_for(std::int64_t slot) const {
    if (!is_plain && order_ != nullptr) {
      const std::int64_t entry = order_[slot + 2 * prefetch_distance];
      if (rows_ != nullptr) prefetch_line<false>(rows_ + entry);
      if (weights_ != nullptr) prefetch_line<false>(weights_ + entry);
      if (chosen_ != nullptr) prefetch_line<false>(chosen_ + entry * words_);
    }
    if (!prefetches_) return;
    const std::int64_t row = row_at(slot + prefetch_distance);
    prefetch_row_to_l1(address_of(row), width_);
    if constexpr (is_quantized) prefetch_line<false>(scale_offset_ + 2 * row);
  }

  /// Loads a block of the slot's row, unless it is skipped.
  template <int packs>
  HWY_INLINE bool fetch(std::int64_t slot, std::int64_t column, P (&values)[packs]) const {
    if (column == 0 && slot + 2 * prefetch_distance < slots_) prefetch_for(slot);
    const std::int64_t row = row_at(slot);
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
    const std::int64_t entry = entry_at(slot);
    if (weights_ != nullptr) {
      for (P& value : values) value = value * T{weights_[entry]};
    }
    if (chosen_ != nullptr) {
      static_assert(64 % (wide * P::lanes) == 0, "a block's bits lie in one word");
      const auto word = static_cast<std::uint64_t>(chosen_[entry * words_ + (column >> 6)]);
      for (int k = 0; k < packs; ++k) {
        const std::uint64_t bits = word >> ((column & 63) + k * P::lanes);
        const auto* const bytes = reinterpret_cast<const std::uint8_t*>(&bits);
        values[k] = hn::IfThenElseZero(hn::LoadMaskBits(typename P::Tag(), bytes), values[k].raw);
      }
    }
    return true;
  }

  template <int packs>
  HWY_INLINE void add_up(std::int64_t begin, std::int64_t end, std::int64_t column,
                         P (&sums)[packs]) const {
    for (std::int64_t slot = begin; slot < end; ++slot) {
      P values[packs];
      if (!fetch(slot, column, values)) continue;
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
  HWY_NOINLINE void sum_block(const SegmentTile& tile, std::int64_t column, Out* out,
                              std::int64_t out_stride) const {
    const SegmentReducer local = *this;  // which the stores below cannot alias
    for (std::int64_t i = 0, count = tile.count; i < count; ++i, out += out_stride) {
      const std::int64_t begin = tile.bounds[i];
      const std::int64_t end = tile.bounds[i + 1];
      P sums[packs];
      if (HWY_LIKELY(end - begin <= piece)) {
        local.add_up(begin, end, column, sums);
      } else {
        HWY_ALIGN T totals[packs * P::lanes];
        add_up_pieces<packs>(begin, end, column, totals);
        for (int k = 0; k < packs; ++k) sums[k] = load(totals + k * P::lanes);
      }
      if (tile.divisors != nullptr && tile.divisors[i] > 1) {
        for (P& sum : sums) sum = sum / tile.divisors[i];
      }
      for (int k = 0; k < packs; ++k)
        store(sums[k], out + k * P::lanes, local.template lanes_at<packs>(column));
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
    for (int k = 0; k < packs; ++k) store(best[k], out + column + k * P::lanes, lanes);
    if constexpr (tracks_winners) {
      HWY_ALIGN T distances[packs * P::lanes];
      for (int k = 0; k < packs; ++k) store(best_at[k], distances + k * P::lanes);
      for (std::int64_t i = 0; i < packs * lanes; ++i) {
        winners[column + i] =
            entry_at(begin + static_cast<std::int64_t>(std::bit_cast<Distance>(distances[i])));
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
  const std::int64_t* picks_;  ///< of a plain reduction: the row of each slot
  const std::int64_t* chosen_;
  std::int64_t words_;  ///< of `chosen_`, for each entry
  bool prefetches_;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
