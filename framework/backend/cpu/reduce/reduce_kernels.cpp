// The reducers. Each says how to reduce a piece of a line to an accumulator (`of`), how to `merge`
// two, and how to `finish` one. A piece is in cache, so a reducer may pass over it twice.

#include "framework/backend/cpu/reduce/reduce_kernels.hpp"

#include "framework/backend/plans/reduce_dtype.hpp"
#include "framework/core/fail.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/reduce/reduce_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// A reducer uses `second` only if it says that it is `paired`.
template <class T>
struct Accumulator {
  Pack<T> first;
  Pack<T> second;
  std::int64_t length = 0;
};

// The transforms applied to an element before it is reduced.

// clang-format off
struct Identity { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return x; } };
struct NonZero { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return select(x != 0, V(1), V(0)); } };
struct Magnitude { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return abs(x); } };
struct Square { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return x * x; } };
struct Power { template <class V> static HWY_NOINLINE V of(V x, double order) { return norm_term(x, order); } };
// clang-format on

template <class T, class Op, class Term = Identity>
struct Fold {
  using Lane = T;
  static constexpr bool paired = false;

  template <class Line>
  static HWY_INLINE Accumulator<T> of(const Line& line, const T* x, const Block& /*block*/,
                                      double order) {
    return {line.fold(Op(), [&](Cursor at) EMBER_INLINED { return Term::of(at(x), order); }), 0};
  }
  static HWY_INLINE Accumulator<T> merge(const Accumulator<T>& a, const Accumulator<T>& b) {
    return {Op::combine(a.first, b.first), 0};
  }
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double /*parameter*/) {
    return all.first;
  }
};

template <class T>
struct Mean : Fold<T, SumOp> {
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double /*parameter*/) {
    return all.first / all.length;
  }
};

template <class T>
struct EuclideanNorm : Fold<T, SumOp, Square> {
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double /*order*/) {
    return sqrt(all.first);
  }
};

template <class T>
struct AnyNorm : Fold<T, SumOp, Power> {
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double order) {
    return pow(all.first, Pack<T>(1 / order));
  }
};

/// The extreme value and its first position.
template <class T, class Op>
struct ArgExtremum : Fold<T, Op> {
  static constexpr bool paired = true;

  static HWY_INLINE Pack<T> position_if_best(Pack<T> x, Pack<T> best, Pack<T> position) {
    return select(x == best || isnan(x), position, highest<T>);
  }
  template <class Line>
  static HWY_INLINE Accumulator<T> of(const Line& line, const T* x, const Block& block,
                                      double /*parameter*/) {
    const Pack<T> best = Fold<T, Op>::of(line, x, block, 0).first;
    const Pack<T> index = line.fold(MinOp(), [&](Cursor at) EMBER_INLINED {
      return position_if_best(at(x), best, Line::indices(at));
    });
    return {best, index * block.position_step + block.first_position};
  }
  static HWY_INLINE Accumulator<T> merge(const Accumulator<T>& a, const Accumulator<T>& b) {
    const Pack<T> best = Op::combine(a.first, b.first);
    return {best, MinOp::combine(position_if_best(a.first, best, a.second),
                                 position_if_best(b.first, best, b.second))};
  }
};

template <class T>
struct LogSumExp {
  using Lane = T;
  static constexpr bool paired = true;

  template <class Line>
  static HWY_INLINE Accumulator<T> of(const Line& line, const T* x, const Block& /*block*/,
                                      double /*parameter*/) {
    const auto [max, total] = max_and_sum_exp(line, x);
    return {max, total};
  }
  static HWY_INLINE Accumulator<T> merge(const Accumulator<T>& a, const Accumulator<T>& b) {
    const Mask<T> a_leads = a.first > b.first;
    const Pack<T> max = select(a_leads, a.first, b.first);
    const Pack<T> scale = exp(select(a_leads, b.first, a.first) - shift(max));
    return {max, select(a_leads, b.second, a.second) * scale + select(a_leads, a.second, b.second)};
  }
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double /*parameter*/) {
    return log(all.second) + shift(all.first);
  }
};

/// The mean, and the sum of squared deviations from it.
template <class T>
struct Variance {
  using Lane = T;
  static constexpr bool paired = true;

  template <class Line>
  static HWY_INLINE Accumulator<T> of(const Line& line, const T* x, const Block& block,
                                      double /*parameter*/) {
    const Pack<T> mean = Fold<T, SumOp>::of(line, x, block, 0).first / line.length;
    return {mean, line.fold(SumOp(),
                            [&](Cursor at) EMBER_INLINED { return Square::of(at(x) - mean, 0); })};
  }
  static HWY_INLINE Accumulator<T> merge(const Accumulator<T>& a, const Accumulator<T>& b) {
    const T share = static_cast<T>(b.length) / static_cast<T>(a.length + b.length);
    const Pack<T> delta = b.first - a.first;
    return {a.first + delta * share, a.second + b.second + delta * delta * share * a.length};
  }
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double correction) {
    return all.second / std::max(static_cast<double>(all.length) - correction, 0.0);
  }
};

template <class T>
struct Deviation : Variance<T> {
  static HWY_INLINE Pack<T> finish(const Accumulator<T>& all, double correction) {
    return sqrt(Variance<T>::finish(all, correction));
  }
};

// The loops around a reducer. They write whole vectors to `Partials`, which has room for that.

template <class T>
HWY_INLINE Accumulator<T> read(const Partials& from, std::int64_t line, bool paired) {
  const std::int64_t count = from.lines - line;
  return {load(reinterpret_cast<const T*>(from.first) + line, count),
          paired ? load(reinterpret_cast<const T*>(from.second) + line, count) : Pack<T>(0),
          from.length};
}

template <class T>
HWY_INLINE void write(const Accumulator<T>& acc, Partials& to, std::int64_t line, bool paired) {
  store(acc.first, reinterpret_cast<T*>(to.first) + line);
  if (paired) store(acc.second, reinterpret_cast<T*>(to.second) + line);
}

template <class R, class T = typename R::Lane>
void along(const Block& block, double parameter, Partials& out) {
  const RowWalk<T> line{block.length};
  for (std::int64_t i = 0; i < block.lines; ++i) {
    const T* const x = static_cast<const T*>(block.data) + i * block.stride;
    const Accumulator<T> acc = R::of(line, x, block, parameter);
    reinterpret_cast<T*>(out.first)[i] = hn::GetLane(acc.first.raw);
    if (R::paired) reinterpret_cast<T*>(out.second)[i] = hn::GetLane(acc.second.raw);
  }
}

template <class R, class T = typename R::Lane>
void across(const Block& block, double parameter, Partials& out) {
  for (std::int64_t i = 0; i < block.lines; i += Pack<T>::lanes) {
    const ColumnWalk<T> lines{block.length, block.stride, block.lines - i};
    write(R::of(lines, static_cast<const T*>(block.data) + i, block, parameter), out, i, R::paired);
  }
}

template <class R, class T = typename R::Lane>
void merge(Partials& into, const Partials& other) {
  for (std::int64_t i = 0; i < into.lines; i += Pack<T>::lanes) {
    write(R::merge(read<T>(into, i, R::paired), read<T>(other, i, R::paired)), into, i, R::paired);
  }
  into.length += other.length;
}

template <class R, class T = typename R::Lane>
void finish(const Partials& partials, double parameter, void* out) {
  for (std::int64_t i = 0; i < partials.lines; i += Pack<T>::lanes) {
    store(R::finish(read<T>(partials, i, R::paired), parameter), static_cast<T*>(out) + i,
          partials.lines - i);
  }
}

/// Reducers that differ only in how they finish share the rest of their code.
template <class R, class Finisher = R>
constexpr ReduceKernels kernels = {&along<R>, &across<R>, &merge<R>, &finish<Finisher>};

const ReduceKernels& rare_norm_kernels(double order) {
  if (order == 0) return kernels<Fold<double, SumOp, NonZero>>;
  if (order == 1) return kernels<Fold<double, SumOp, Magnitude>>;
  if (order == highest<double>) return kernels<Fold<double, MaxOp, Magnitude>>;
  if (order == lowest<double>) return kernels<Fold<double, MinOp, Magnitude>>;
  return kernels<AnyNorm<double>>;
}

/// Over no elements, `any` must give 0.
struct AnyOp : FastMaxOp {
  template <class T>
  static constexpr T identity = 0;
};

template <class T>
const ReduceKernels& kernels_of(const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  const bool locates = plan.positions.defined();
  if (kind == sum) return kernels<Fold<T, SumOp>>;
  if (kind == prod) return kernels<Fold<T, ProductOp>>;
  if (kind == max) return locates ? kernels<ArgExtremum<T, MaxOp>> : kernels<Fold<T, MaxOp>>;
  if (kind == min) return locates ? kernels<ArgExtremum<T, MinOp>> : kernels<Fold<T, MinOp>>;
  if constexpr (std::floating_point<T>) {
    if (kind == any) return kernels<Fold<T, AnyOp, NonZero>>;
    if (kind == all) return kernels<Fold<T, ProductOp, NonZero>>;
    if (kind == mean) return kernels<Fold<T, SumOp>, Mean<T>>;
    if (kind == logsumexp) return kernels<LogSumExp<T>>;
    if (kind == norm && plan.parameter == 2) return kernels<EuclideanNorm<T>>;
  }
  if constexpr (std::same_as<T, double>) {
    if (kind == norm) return rare_norm_kernels(plan.parameter);
    if (kind == variance) return kernels<Variance<T>>;
    if (kind == stddev) return kernels<Variance<T>, Deviation<T>>;
  }
  fail("a reduction has no kernel for {}", dtype_of<T>);
}

const ReduceKernels& kernels_for(const Reduce& plan, DType dtype) {
  if (dtype == DType::float32) return kernels_of<float>(plan);
  return dtype == DType::float64 ? kernels_of<double>(plan) : kernels_of<std::int64_t>(plan);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

DType reduce_dtype(const Reduce& plan, const Tensor& input, const Tensor& out) {
  // Positions are carried in the same type as the values, and must stay exact.
  if (plan.positions.defined()) {
    if (!is_floating(input.dtype())) return DType::int64;
    if (input.numel() / out.numel() > 1 << 24) return DType::float64;
  }
  return detail::reduce_dtype(plan, input.dtype(), out.dtype());
}

const ReduceKernels& reduce_kernels(const Reduce& plan, DType dtype) {
  return EMBER_FOR_TARGET(kernels_for)(plan, dtype);
}

}  // namespace ember::detail::cpu
#endif
