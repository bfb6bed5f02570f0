// A line is the 1-D slice of a tensor that reduces to one value. `RowWalk` vectorises along one
// contiguous line, and `ColumnWalk` across neighbouring lines. They share an interface, so each
// kernel is written once for both. Compiled once per target.

#if defined(EMBER_LINES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_LINES_INL
#undef EMBER_LINES_INL
#else
#define EMBER_LINES_INL
#endif

#include <algorithm>

#include "framework/backend/cpu/vector/math-inl.hpp"

/// Follows the parameters of a lambda that works on Packs.
#define EMBER_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr T highest =
    std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
template <class T>
inline constexpr T lowest = std::floating_point<T> ? -highest<T> : std::numeric_limits<T>::min();

// The reduction operators.

// clang-format off
struct SumOp {
  template <class T> static constexpr T identity = 0;
  template <class T> static HWY_INLINE Pack<T> combine(Pack<T> a, Pack<T> b) { return a + b; }
};
struct ProductOp {
  template <class T> static constexpr T identity = 1;
  template <class T> static HWY_INLINE Pack<T> combine(Pack<T> a, Pack<T> b) { return a * b; }
};
struct MaxOp {
  template <class T> static constexpr T identity = lowest<T>;
  template <class T> static HWY_INLINE Pack<T> combine(Pack<T> a, Pack<T> b) { return select(b > a || isnan(b), b, a); }
};
struct MinOp {
  template <class T> static constexpr T identity = highest<T>;
  template <class T> static HWY_INLINE Pack<T> combine(Pack<T> a, Pack<T> b) { return select(b < a || isnan(b), b, a); }
};
/// Quicker than `MaxOp`, but it may overlook NaN.
struct FastMaxOp {
  template <class T> static constexpr T identity = lowest<T>;
  template <class T> static HWY_INLINE Pack<T> combine(Pack<T> a, Pack<T> b) { return hn::Max(a.raw, b.raw); }
};
// clang-format on

/// 0, 1, 2 and so on.
template <class T>
HWY_INLINE Pack<T> lane_indices() {
  static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(Pack<T>::lanes <= std::ssize(numbers));
  return load(numbers);
}

/// A horizontal reduction: combines all lanes, and leaves the result in each.
template <class Op, class T, int distance = Pack<T>::lanes / 2>
HWY_INLINE Pack<T> reduce_lanes(Pack<T> x) {
  if constexpr (distance == 0) {
    return x;
  } else {
    const typename Pack<T>::Tag tag;
    const hn::RebindToSigned<decltype(tag)> signed_tag;
    const auto partners =
        hn::Xor(lane_indices<hwy::MakeSigned<T>>().raw, hn::Set(signed_tag, distance));
    const Pack<T> other = hn::TableLookupLanes(x.raw, hn::IndicesFromVec(tag, partners));
    return reduce_lanes<Op, T, distance / 2>(Op::combine(x, other));
  }
}

/// A position on a walk. It loads from and stores to any array with the walk's layout.
struct Cursor {
  std::int64_t index;   ///< how far along the line
  std::int64_t offset;  ///< in elements
  std::int64_t count;   ///< the lanes in use, or more

  template <class S>
  HWY_INLINE Pack<Widened<S>> operator()(const S* from) const {
    return load(from + offset, count);
  }
  template <class S>
  HWY_INLINE void put(Pack<Widened<S>> value, S* to) const {
    store(value, to + offset, count);
  }
};

/// Reduces `term(0)` to `term(count - 1)`. On vectors, four accumulators hide the latency.
/// Restarting them now and then keeps rounding errors from piling up.
template <class Op, class T, class Term>
HWY_INLINE Pack<T> reduce_terms(std::int64_t count, Term term) {
  constexpr int accumulator_count = is_scalar_target ? 1 : 4;
  constexpr std::int64_t block_length = std::int64_t{64} * accumulator_count;
  const Pack<T> identity = Op::template identity<T>;
  Pack<T> total = identity;
  std::int64_t i = 0;
  while (i + accumulator_count <= count) {
    Pack<T> accumulators[] = {identity, identity, identity, identity};
    const std::int64_t end = std::min(count, i + block_length);
#pragma GCC unroll 1
    for (; i + accumulator_count <= end; i += accumulator_count) {
#pragma GCC unroll 4
      for (int k = 0; k < accumulator_count; ++k)
        accumulators[k] = Op::combine(accumulators[k], term(i + k));
    }
    if constexpr (accumulator_count > 1) {
      accumulators[0] = Op::combine(Op::combine(accumulators[0], accumulators[1]),
                                    Op::combine(accumulators[2], accumulators[3]));
    }
    total = Op::combine(total, accumulators[0]);
  }
  if constexpr (accumulator_count > 1) {
#pragma GCC unroll 1
    for (; i < count; ++i) total = Op::combine(total, term(i));
  }
  return total;
}

/// One contiguous line, spread over the lanes. A fold leaves its result in every lane.
template <class T>
struct RowWalk {
  static constexpr std::int64_t lanes = Pack<T>::lanes;
  std::int64_t length;

  static HWY_INLINE Pack<T> indices(Cursor at) { return lane_indices<T>() + at.index; }

  template <class Op, class Term>
  HWY_INLINE Pack<T> fold(Op /*op*/, Term term) const {
    const std::int64_t whole = length / lanes;
    Pack<T> total = reduce_terms<Op, T>(whole, [&](std::int64_t i) EMBER_INLINED {
      return term(Cursor{i * lanes, i * lanes, lanes});
    });
    if (const std::int64_t rest = length - whole * lanes; lanes > 1 && rest > 0) {
      const Pack<T> last = term(Cursor{whole * lanes, whole * lanes, rest});
      total = Op::combine(total, select(lane_indices<T>() < rest, last, Op::template identity<T>));
    }
    return reduce_lanes<Op>(total);
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (std::int64_t i = 0; i < length; i += lanes) body(Cursor{i, i, length - i});
  }

  /// Memory is idle during a pass of long arithmetic, which can fetch the rows that follow into L2.
  template <class S>
  HWY_INLINE void prefetch_next(Cursor at, const S* row) const {
    if (lanes > 1 && length <= 65536)
      __builtin_prefetch(row + at.offset + std::max<std::int64_t>(length, 1024), 0, 2);
  }
};

/// Neighbouring lines, one in each lane, whose elements are `stride` apart.
template <class T>
struct ColumnWalk {
  std::int64_t length;
  std::int64_t stride;
  std::int64_t lines;  ///< the lanes in use, or more

  static HWY_INLINE Pack<T> indices(Cursor at) { return at.index; }

  template <class Op, class Term>
  HWY_INLINE Pack<T> fold(Op /*op*/, Term term) const {
    return reduce_terms<Op, T>(
        length, [&](std::int64_t i) EMBER_INLINED { return term(Cursor{i, i * stride, lines}); });
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (std::int64_t i = 0; i < length; ++i) body(Cursor{i, i * stride, lines});
  }

  static HWY_INLINE void prefetch_next(Cursor /*at*/, const void* /*line*/) {}
};

/// The sum of a line's exponentials is `total * exp(shift(max))`, which cannot overflow.
template <class T>
struct MaxAndSumExp {
  Pack<T> max;
  Pack<T> total;
};

template <class T>
HWY_INLINE Pack<T> shift(Pack<T> max) {
  return select(isinf(max), 0, max);
}

/// What turns the exponentials into probabilities. A line with an infinite maximum has none.
template <class T>
HWY_INLINE Pack<T> divisor(const MaxAndSumExp<T>& sum) {
  return select(isinf(sum.max), std::numeric_limits<T>::quiet_NaN(), sum.total);
}

/// Sums the exponentials of `x`, and passes each to `keep(at, exponential)`.
template <class Line, class S, class Keep, class T = Widened<S>>
HWY_INLINE MaxAndSumExp<T> max_and_sum_exp(const Line& line, const S* x, Keep keep) {
  const Pack<T> max = line.fold(FastMaxOp(), [&](Cursor at) EMBER_INLINED { return at(x); });
  const Pack<T> by = shift(max);
  return {max, line.fold(SumOp(), [&](Cursor at) EMBER_INLINED {
            const Pack<T> exp_x = exp(at(x) - by);
            keep(at, exp_x);
            line.prefetch_next(at, x);
            return exp_x;
          })};
}

template <class Line, class S, class T = Widened<S>>
HWY_INLINE MaxAndSumExp<T> max_and_sum_exp(const Line& line, const S* x) {
  return max_and_sum_exp(line, x, [](Cursor /*at*/, Pack<T> /*exp_x*/) EMBER_INLINED {});
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
