// The reducers. Each says how to summarise a piece of a line (`of`), how to `merge` two summaries,
// and how to `finish` one. A piece is in cache, so a reducer may pass over it twice.

#include "framework/backend/cpu/reduce_kernels.hpp"

#include "framework/backend/reduce_dtype.hpp"
#include "framework/core/fail.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/reduce_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// A reducer uses `second` only if it says that it is `paired`.
template <class T>
struct Summary {
  Pack<T> first;
  Pack<T> second;
  std::int64_t length = 0;
};

// What an element counts as.

// clang-format off
struct Itself { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return x; } };
struct Truth { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return select(x != 0, V(1), V(0)); } };
struct Magnitude { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return abs(x); } };
struct Square { template <class V> static HWY_INLINE V of(V x, double /*order*/) { return x * x; } };
struct Power { template <class V> static HWY_NOINLINE V of(V x, double order) { return pow(abs(x), V(order)); } };
// clang-format on

template <class T, class Op, class Term = Itself>
struct Fold {
  using Lane = T;
  static constexpr bool paired = false;

  template <class Line>
  static HWY_INLINE Summary<T> of(const Line& line, const T* x, const Block& /*block*/,
                                  double order) {
    return {line.fold(Op(), [&](Spot at) EMBER_INLINED { return Term::of(at(x), order); }), 0};
  }
  static HWY_INLINE Summary<T> merge(const Summary<T>& a, const Summary<T>& b) {
    return {Op::join(a.first, b.first), 0};
  }
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double /*parameter*/) {
    return all.first;
  }
};

template <class T>
struct Mean : Fold<T, Plus> {
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double /*parameter*/) {
    return all.first / all.length;
  }
};

template <class T>
struct EuclideanNorm : Fold<T, Plus, Square> {
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double /*order*/) {
    return sqrt(all.first);
  }
};

template <class T>
struct AnyNorm : Fold<T, Plus, Power> {
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double order) {
    return Power::of(all.first, 1 / order);
  }
};

/// The extreme value and its first position.
template <class T, class Op>
struct Winner : Fold<T, Op> {
  static constexpr bool paired = true;

  static HWY_INLINE Pack<T> position_if_best(Pack<T> x, Pack<T> best, Pack<T> position) {
    return select(x == best || isnan(x), position, highest<T>);
  }
  template <class Line>
  static HWY_INLINE Summary<T> of(const Line& line, const T* x, const Block& block,
                                  double /*parameter*/) {
    const Pack<T> best = Fold<T, Op>::of(line, x, block, 0).first;
    const Pack<T> index = line.fold(Least(), [&](Spot at) EMBER_INLINED {
      return position_if_best(at(x), best, Line::indices(at));
    });
    return {best, index * block.position_step + block.first_position};
  }
  static HWY_INLINE Summary<T> merge(const Summary<T>& a, const Summary<T>& b) {
    const Pack<T> best = Op::join(a.first, b.first);
    return {best, Least::join(position_if_best(a.first, best, a.second),
                              position_if_best(b.first, best, b.second))};
  }
};

template <class T>
struct LogSumExp {
  using Lane = T;
  static constexpr bool paired = true;

  template <class Line>
  static HWY_INLINE Summary<T> of(const Line& line, const T* x, const Block& /*block*/,
                                  double /*parameter*/) {
    const auto [top, total] = exponentials(line, x);
    return {top, total};
  }
  static HWY_INLINE Summary<T> merge(const Summary<T>& a, const Summary<T>& b) {
    const Mask<T> a_leads = a.first > b.first;
    const Pack<T> top = select(a_leads, a.first, b.first);
    const Pack<T> scale = exp(select(a_leads, b.first, a.first) - shift(top));
    return {top, select(a_leads, b.second, a.second) * scale + select(a_leads, a.second, b.second)};
  }
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double /*parameter*/) {
    return log(all.second) + shift(all.first);
  }
};

/// The mean, and the sum of squared distances from it.
template <class T>
struct Variance {
  using Lane = T;
  static constexpr bool paired = true;

  template <class Line>
  static HWY_INLINE Summary<T> of(const Line& line, const T* x, const Block& block,
                                  double /*parameter*/) {
    const Pack<T> mean = Fold<T, Plus>::of(line, x, block, 0).first / line.length;
    return {mean,
            line.fold(Plus(), [&](Spot at) EMBER_INLINED { return Square::of(at(x) - mean, 0); })};
  }
  static HWY_INLINE Summary<T> merge(const Summary<T>& a, const Summary<T>& b) {
    const T share = static_cast<T>(b.length) / static_cast<T>(a.length + b.length);
    const Pack<T> gap = b.first - a.first;
    return {a.first + gap * share, a.second + b.second + gap * gap * share * a.length};
  }
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double correction) {
    return all.second / std::max(static_cast<double>(all.length) - correction, 0.0);
  }
};

template <class T>
struct Deviation : Variance<T> {
  static HWY_INLINE Pack<T> finish(const Summary<T>& all, double correction) {
    return sqrt(Variance<T>::finish(all, correction));
  }
};

// The loops around a reducer. They write whole vectors to `Partials`, which has room for that.

template <class T>
HWY_INLINE Summary<T> read(const Partials& from, std::int64_t line, bool paired) {
  const std::int64_t count = from.lines - line;
  return {load(reinterpret_cast<const T*>(from.first) + line, count),
          paired ? load(reinterpret_cast<const T*>(from.second) + line, count) : Pack<T>(0),
          from.length};
}

template <class T>
HWY_INLINE void write(const Summary<T>& summary, Partials& to, std::int64_t line, bool paired) {
  store(summary.first, reinterpret_cast<T*>(to.first) + line);
  if (paired) store(summary.second, reinterpret_cast<T*>(to.second) + line);
}

template <class R, class T = typename R::Lane>
void along(const Block& block, double parameter, Partials& out) {
  const Along<T> line{block.length};
  for (std::int64_t i = 0; i < block.lines; ++i) {
    const T* const x = static_cast<const T*>(block.data) + i * block.stride;
    const Summary<T> summary = R::of(line, x, block, parameter);
    reinterpret_cast<T*>(out.first)[i] = hn::GetLane(summary.first.raw);
    if (R::paired) reinterpret_cast<T*>(out.second)[i] = hn::GetLane(summary.second.raw);
  }
}

template <class R, class T = typename R::Lane>
void across(const Block& block, double parameter, Partials& out) {
  for (std::int64_t i = 0; i < block.lines; i += Pack<T>::lanes) {
    const Across<T> lines{block.length, block.stride, block.lines - i};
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
  if (order == 0) return kernels<Fold<double, Plus, Truth>>;
  if (order == 1) return kernels<Fold<double, Plus, Magnitude>>;
  if (order == highest<double>) return kernels<Fold<double, Greatest, Magnitude>>;
  if (order == lowest<double>) return kernels<Fold<double, Least, Magnitude>>;
  return kernels<AnyNorm<double>>;
}

/// Over no elements, `any` must give 0.
struct Either : Top {
  template <class T>
  static constexpr T neutral = 0;
};

template <class T>
const ReduceKernels& kernels_of(const Reduce& plan) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = plan.kind;
  const bool locates = plan.positions.defined();
  if (kind == sum) return kernels<Fold<T, Plus>>;
  if (kind == prod) return kernels<Fold<T, Times>>;
  if (kind == max) return locates ? kernels<Winner<T, Greatest>> : kernels<Fold<T, Greatest>>;
  if (kind == min) return locates ? kernels<Winner<T, Least>> : kernels<Fold<T, Least>>;
  if constexpr (std::floating_point<T>) {
    if (kind == any) return kernels<Fold<T, Either, Truth>>;
    if (kind == all) return kernels<Fold<T, Times, Truth>>;
    if (kind == mean) return kernels<Fold<T, Plus>, Mean<T>>;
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
