// Pack<T>: one vector of floats or doubles, which reads like a number. Compiled once per target.

#if defined(EMBER_PACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_PACK_INL
#undef EMBER_PACK_INL
#else
#define EMBER_PACK_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "framework/backend/cpu/runtime/targets.hpp"
#include "framework/backend/cpu/vector/half-inl.hpp"
#include "framework/core/dtype.hpp"
#include "framework/core/memory/sanitizers.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether a Pack is a single number.
inline constexpr bool is_scalar_target = HWY_TARGET == HWY_SCALAR;

template <class T>
struct Pack {
  using Lane = T;
  using Tag = hn::ScalableTag<T>;
  using BitsTag = hn::RebindToUnsigned<Tag>;
  static constexpr std::int64_t lanes = hn::MaxLanes(Tag());

  hn::Vec<Tag> raw;

  HWY_INLINE Pack() : raw(hn::Zero(Tag())) {}
  HWY_INLINE Pack(hn::Vec<Tag> vector) : raw(vector) {}
  template <Number N>
  HWY_INLINE Pack(N value) : raw(hn::Set(Tag(), static_cast<T>(value))) {}
};

/// The result of comparing Packs.
template <class T>
struct Mask {
  hn::Mask<hn::ScalableTag<T>> raw;

  // On NEON, an implicit constructor would be compiled without the target's features.
  HWY_INLINE Mask() : raw(hn::FirstN(hn::ScalableTag<T>(), 0)) {}
  HWY_INLINE Mask(hn::Mask<hn::ScalableTag<T>> lanes) : raw(lanes) {}
};

/// A Pack parameter that also takes a plain number.
template <class T>
using PackArg = std::type_identity_t<Pack<T>>;

/// Each lane's representation, as an unsigned integer.
template <class T>
HWY_INLINE auto to_bits(Pack<T> x) {
  return hn::BitCast(typename Pack<T>::BitsTag(), x.raw);
}

template <class T, class Bits>
HWY_INLINE Pack<T> from_bits(Bits bits) {
  return hn::BitCast(typename Pack<T>::Tag(), bits);
}

// Memory. A count below the number of lanes touches only that many elements, and loads zeros
// for the rest. The 16-bit floats are widened and narrowed on the way.

inline constexpr bool has_masked_memory = HWY_TARGET == HWY_AVX3 && EMBER_ADDRESS_SANITIZER == 0;

template <class S>
HWY_INLINE Pack<Widened<S>> load(const S* from) {
  if constexpr (std::same_as<S, Widened<S>>) {
    return hn::LoadU(typename Pack<S>::Tag(), from);
  } else {
    return halves::load(from);
  }
}

template <class S>
HWY_INLINE Pack<Widened<S>> load(const S* from, std::int64_t count) {
  using P = Pack<Widened<S>>;
  if (HWY_LIKELY(count >= P::lanes)) return load(from);
  if constexpr (has_masked_memory && std::same_as<S, Widened<S>>) {
    const typename P::Tag tag;
    return hn::MaskedLoad(hn::FirstN(tag, static_cast<std::size_t>(count)), tag, from);
  } else if constexpr (has_masked_memory) {
    return halves::load(from, static_cast<std::size_t>(count));
  } else {
    HWY_ALIGN S lanes[P::lanes] = {};
    for (std::int64_t i = 0; i < count; ++i) lanes[i] = from[i];
    return load(lanes);
  }
}

template <class S>
HWY_INLINE void store(Pack<Widened<S>> value, S* to) {
  if constexpr (std::same_as<S, Widened<S>>) {
    hn::StoreU(value.raw, typename Pack<S>::Tag(), to);
  } else {
    halves::store(value.raw, to);
  }
}

template <class S>
HWY_INLINE void store(Pack<Widened<S>> value, S* to, std::int64_t count) {
  using P = Pack<Widened<S>>;
  if (HWY_LIKELY(count >= P::lanes)) return store(value, to);
  if constexpr (has_masked_memory && std::same_as<S, Widened<S>>) {
    const typename P::Tag tag;
    hn::BlendedStore(value.raw, hn::FirstN(tag, static_cast<std::size_t>(count)), tag, to);
  } else if constexpr (has_masked_memory) {
    halves::store(value.raw, to, static_cast<std::size_t>(count));
  } else {
    HWY_ALIGN S lanes[P::lanes];
    store(value, lanes);
    for (std::int64_t i = 0; i < count; ++i) to[i] = lanes[i];
  }
}

// Operators, between two Packs or a Pack and a number. They are not friends of Pack, because g++
// compiles friends that are defined in a class for the baseline instruction set.

#define EMBER_PACK_OPERATOR(Result, op, expression)        \
  template <class T>                                       \
  HWY_INLINE Result<T> operator op(Pack<T> a, Pack<T> b) { \
    return Result<T>{expression};                          \
  }                                                        \
  template <class T, Number N>                             \
  HWY_INLINE Result<T> operator op(Pack<T> a, N b) {       \
    return a op Pack<T>(b);                                \
  }                                                        \
  template <class T, Number N>                             \
  HWY_INLINE Result<T> operator op(N a, Pack<T> b) {       \
    return Pack<T>(a) op b;                                \
  }

// NOLINTBEGIN(bugprone-macro-parentheses)
EMBER_PACK_OPERATOR(Pack, +, hn::Add(a.raw, b.raw))
EMBER_PACK_OPERATOR(Pack, -, hn::Sub(a.raw, b.raw))
EMBER_PACK_OPERATOR(Pack, *, hn::Mul(a.raw, b.raw))
EMBER_PACK_OPERATOR(Pack, /, hn::Div(a.raw, b.raw))
EMBER_PACK_OPERATOR(Mask, ==, hn::Eq(a.raw, b.raw))
EMBER_PACK_OPERATOR(Mask, !=, hn::Not(hn::Eq(a.raw, b.raw)))  // Highway's Ne is false for NaN
EMBER_PACK_OPERATOR(Mask, <, hn::Lt(a.raw, b.raw))
EMBER_PACK_OPERATOR(Mask, <=, hn::Le(a.raw, b.raw))
EMBER_PACK_OPERATOR(Mask, >, hn::Gt(a.raw, b.raw))
EMBER_PACK_OPERATOR(Mask, >=, hn::Ge(a.raw, b.raw))
// NOLINTEND(bugprone-macro-parentheses)
#undef EMBER_PACK_OPERATOR

// clang-format off
template <class T> HWY_INLINE Pack<T> operator-(Pack<T> x) { return hn::Neg(x.raw); }
template <class T> HWY_INLINE Mask<T> operator!(Mask<T> m) { return {hn::Not(m.raw)}; }
template <class T> HWY_INLINE Mask<T> operator&&(Mask<T> a, Mask<T> b) { return {hn::And(a.raw, b.raw)}; }
template <class T> HWY_INLINE Mask<T> operator||(Mask<T> a, Mask<T> b) { return {hn::Or(a.raw, b.raw)}; }
template <class T> HWY_INLINE Mask<T> operator!=(Mask<T> a, Mask<T> b) { return {hn::Xor(a.raw, b.raw)}; }
// clang-format on

template <class T>
HWY_INLINE bool any(Mask<T> mask) {
  return !hn::AllFalse(hn::ScalableTag<T>(), mask.raw);
}

template <class T>
HWY_INLINE Pack<T> select(Mask<T> mask, PackArg<T> yes, PackArg<T> no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}

/// Applies a scalar function to each lane.
template <class Function, class T, class... Rest>
HWY_INLINE Pack<T> lanewise(Function function, Pack<T> first, Rest... rest) {
  HWY_ALIGN T lanes[1 + sizeof...(Rest)][Pack<T>::lanes];
  int row = 0;
  store(first, lanes[0]);
  (store(rest, lanes[++row]), ...);
  for (std::int64_t i = 0; i < Pack<T>::lanes; ++i) {
    if constexpr (sizeof...(Rest) == 0) {
      lanes[0][i] = function(lanes[0][i]);
    } else {
      lanes[0][i] = function(lanes[0][i], lanes[1][i]);
    }
  }
  return load(lanes[0]);
}

/// `a * b + c`: fused on the vector targets, rounded twice on the scalar one.
template <class T>
HWY_INLINE Pack<T> mul_add(Pack<T> a, PackArg<T> b, PackArg<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

template <class T>
HWY_INLINE Pack<T> copysign(PackArg<T> magnitude, Pack<T> sign) {
  return hn::CopySign(magnitude.raw, sign.raw);
}

// Highway's scalar target gets these wrong for large values or negative zero, so there the C
// library stands in.
#if HWY_TARGET == HWY_SCALAR
#define EMBER_PACK_FUNCTION(name, Highway, in_c) \
  template <class T>                             \
  HWY_INLINE Pack<T> name(Pack<T> x) {           \
    return std::in_c(hn::GetLane(x.raw));        \
  }
#else
#define EMBER_PACK_FUNCTION(name, Highway, in_c) \
  template <class T>                             \
  HWY_INLINE Pack<T> name(Pack<T> x) {           \
    return hn::Highway(x.raw);                   \
  }
#endif
EMBER_PACK_FUNCTION(abs, Abs, abs)
EMBER_PACK_FUNCTION(sqrt, Sqrt, sqrt)
EMBER_PACK_FUNCTION(floor, Floor, floor)
EMBER_PACK_FUNCTION(ceil, Ceil, ceil)
EMBER_PACK_FUNCTION(trunc, Trunc, trunc)
EMBER_PACK_FUNCTION(round, Round, nearbyint)  // halves go to even
#undef EMBER_PACK_FUNCTION

template <class T>
HWY_INLINE Mask<T> isnan(Pack<T> x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class T>
HWY_INLINE Mask<T> isinf(Pack<T> x) {
  return abs(x) == std::numeric_limits<T>::infinity();
}

/// Whether Max and Min give their second operand for a tie or a NaN.
inline constexpr bool extrema_prefer_second = HWY_ARCH_X86 != 0 && !is_scalar_target;

/// NaN wins, and of equal values the first, on every target.
template <class T>
HWY_INLINE Pack<T> maximum(Pack<T> a, PackArg<T> b) {
  if constexpr (extrema_prefer_second && std::floating_point<T>) {
    return hn::IfThenElse(hn::Eq(b.raw, b.raw), hn::Max(b.raw, a.raw), b.raw);
  } else {
    return select(a >= b || isnan(a), a, b);
  }
}

template <class T>
HWY_INLINE Pack<T> minimum(Pack<T> a, PackArg<T> b) {
  if constexpr (extrema_prefer_second && std::floating_point<T>) {
    return hn::IfThenElse(hn::Eq(b.raw, b.raw), hn::Min(b.raw, a.raw), b.raw);
  } else {
    return select(a <= b || isnan(a), a, b);
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
