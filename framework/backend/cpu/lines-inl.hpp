// The two ways to walk the lines that a kernel reduces, behind one interface, so that each kernel
// is written once for both. Compiled once per target.

#if defined(EMBER_LINES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_LINES_INL
#undef EMBER_LINES_INL
#else
#define EMBER_LINES_INL
#endif

#include <algorithm>

#include "framework/backend/cpu/math-inl.hpp"

/// Follows the parameters of a lambda that works on Packs.
#define EMBER_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr T highest =
    std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
template <class T>
inline constexpr T lowest = std::floating_point<T> ? -highest<T> : std::numeric_limits<T>::min();

// What a line can be folded with.

// clang-format off
struct Plus {
  template <class T> static constexpr T neutral = 0;
  template <class T> static HWY_INLINE Pack<T> join(Pack<T> a, Pack<T> b) { return a + b; }
};
struct Times {
  template <class T> static constexpr T neutral = 1;
  template <class T> static HWY_INLINE Pack<T> join(Pack<T> a, Pack<T> b) { return a * b; }
};
struct Greatest {
  template <class T> static constexpr T neutral = lowest<T>;
  template <class T> static HWY_INLINE Pack<T> join(Pack<T> a, Pack<T> b) { return select(b > a || isnan(b), b, a); }
};
struct Least {
  template <class T> static constexpr T neutral = highest<T>;
  template <class T> static HWY_INLINE Pack<T> join(Pack<T> a, Pack<T> b) { return select(b < a || isnan(b), b, a); }
};
/// Quicker than `Greatest`, but it may overlook NaN.
struct Top {
  template <class T> static constexpr T neutral = lowest<T>;
  template <class T> static HWY_INLINE Pack<T> join(Pack<T> a, Pack<T> b) { return hn::Max(a.raw, b.raw); }
};
// clang-format on

/// 0, 1, 2 and so on.
template <class T>
HWY_INLINE Pack<T> lane_numbers() {
  static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(Pack<T>::lanes <= std::ssize(numbers));
  return load(numbers);
}

/// Joins all lanes, and leaves the result in each.
template <class Op, class T, int distance = Pack<T>::lanes / 2>
HWY_INLINE Pack<T> join_lanes(Pack<T> x) {
  if constexpr (distance == 0) {
    return x;
  } else {
    const typename Pack<T>::Tag tag;
    const hn::RebindToSigned<decltype(tag)> signed_tag;
    const auto partners =
        hn::Xor(lane_numbers<hwy::MakeSigned<T>>().raw, hn::Set(signed_tag, distance));
    const Pack<T> other = hn::TableLookupLanes(x.raw, hn::IndicesFromVec(tag, partners));
    return join_lanes<Op, T, distance / 2>(Op::join(x, other));
  }
}

/// A place on a walk. It reads and writes any array that is laid out as the walk expects.
struct Spot {
  std::int64_t index;   ///< how far along the line
  std::int64_t offset;  ///< in elements
  std::int64_t count;   ///< the lanes in use, or more

  template <class T>
  HWY_INLINE Pack<T> operator()(const T* from) const {
    return load(from + offset, count);
  }
  template <class T>
  HWY_INLINE void put(Pack<T> value, T* to) const {
    store(value, to + offset, count);
  }
};

/// Joins `term(0)` up to `term(count - 1)`. On vectors, four chains hide the latency. Starting them
/// afresh now and then keeps rounding errors from piling up.
template <class Op, class T, class Term>
HWY_INLINE Pack<T> join_terms(std::int64_t count, Term term) {
  constexpr int chain_count = is_scalar_target ? 1 : 4;
  constexpr std::int64_t stretch = std::int64_t{64} * chain_count;
  const Pack<T> neutral = Op::template neutral<T>;
  Pack<T> total = neutral;
  std::int64_t i = 0;
  while (i + chain_count <= count) {
    Pack<T> chains[] = {neutral, neutral, neutral, neutral};
    const std::int64_t end = std::min(count, i + stretch);
#pragma GCC unroll 1
    for (; i + chain_count <= end; i += chain_count) {
#pragma GCC unroll 4
      for (int k = 0; k < chain_count; ++k) chains[k] = Op::join(chains[k], term(i + k));
    }
    if constexpr (chain_count > 1) {
      chains[0] = Op::join(Op::join(chains[0], chains[1]), Op::join(chains[2], chains[3]));
    }
    total = Op::join(total, chains[0]);
  }
  if constexpr (chain_count > 1) {
#pragma GCC unroll 1
    for (; i < count; ++i) total = Op::join(total, term(i));
  }
  return total;
}

/// One contiguous line, spread over the lanes. A fold leaves its result in every lane.
template <class T>
struct Along {
  static constexpr std::int64_t lanes = Pack<T>::lanes;
  std::int64_t length;

  static HWY_INLINE Pack<T> indices(Spot at) { return lane_numbers<T>() + at.index; }

  template <class Op, class Term>
  HWY_INLINE Pack<T> fold(Op /*op*/, Term term) const {
    const std::int64_t whole = length / lanes;
    Pack<T> total = join_terms<Op, T>(whole, [&](std::int64_t i) EMBER_INLINED {
      return term(Spot{i * lanes, i * lanes, lanes});
    });
    if (const std::int64_t rest = length - whole * lanes; lanes > 1 && rest > 0) {
      const Pack<T> last = term(Spot{whole * lanes, whole * lanes, rest});
      total = Op::join(total, select(lane_numbers<T>() < rest, last, Op::template neutral<T>));
    }
    return join_lanes<Op>(total);
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (std::int64_t i = 0; i < length; i += lanes) body(Spot{i, i, length - i});
  }
};

/// Neighbouring lines, one in each lane, whose elements are `stride` apart.
template <class T>
struct Across {
  std::int64_t length;
  std::int64_t stride;
  std::int64_t lines;  ///< the lanes in use, or more

  static HWY_INLINE Pack<T> indices(Spot at) { return at.index; }

  template <class Op, class Term>
  HWY_INLINE Pack<T> fold(Op /*op*/, Term term) const {
    return join_terms<Op, T>(
        length, [&](std::int64_t i) EMBER_INLINED { return term(Spot{i, i * stride, lines}); });
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (std::int64_t i = 0; i < length; ++i) body(Spot{i, i * stride, lines});
  }
};

/// The sum of a line's exponentials is `total * exp(shift(top))`, which cannot overflow.
template <class T>
struct Exponentials {
  Pack<T> top;
  Pack<T> total;
};

template <class T>
HWY_INLINE Pack<T> shift(Pack<T> top) {
  return select(isinf(top), 0, top);
}

/// What turns the exponentials into probabilities. A line with an infinite top has none.
template <class T>
HWY_INLINE Pack<T> divisor(const Exponentials<T>& sum) {
  return select(isinf(sum.top), std::numeric_limits<T>::quiet_NaN(), sum.total);
}

/// Sums the exponentials of `x`, and shows each to `keep(spot, exponential)`.
template <class Line, class T, class Keep>
HWY_INLINE Exponentials<T> exponentials(const Line& line, const T* x, Keep keep) {
  const Pack<T> top = line.fold(Top(), [&](Spot at) EMBER_INLINED { return at(x); });
  const Pack<T> by = shift(top);
  return {top, line.fold(Plus(), [&](Spot at) EMBER_INLINED {
            const Pack<T> power = exp(at(x) - by);
            keep(at, power);
            return power;
          })};
}

template <class Line, class T>
HWY_INLINE Exponentials<T> exponentials(const Line& line, const T* x) {
  return exponentials(line, x, [](Spot /*at*/, Pack<T> /*power*/) EMBER_INLINED {});
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
