// softmax and log_softmax, forward and backward, a line at a time while it is in cache.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/softmax.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// The fewest elements per task.
constexpr std::int64_t grain = 16384;

template <class S, class T>
HWY_INLINE Pack<T> exp_at(Cursor at, const S* x, Pack<T> max, const T* exps) {
  return std::same_as<S, T> || exps != nullptr ? at(exps) : exp(at(x) - shift(max));
}

/// `exps` has room for the line's exponentials at full precision. If it is null, they are
/// computed twice.
template <class Line, class S, class T = Widened<S>>
HWY_INLINE void forward(const Line& line, bool logarithm, const S* x, S* out, T* exps) {
  const MaxAndSumExp<T> sum = max_and_sum_exp(line, x, [&](Cursor at, Pack<T> exp_x) EMBER_INLINED {
    if (exps != nullptr) at.put(exp_x, exps);
    line.prefetch_next(at, out);
  });
  if (logarithm) {
    const Pack<T> log_total = log(divisor(sum));
    line.each([&](Cursor at) EMBER_INLINED { at.put(at(x) - sum.max - log_total, out); });
  } else {
    const Pack<T> scale = 1 / divisor(sum);
    line.each([&](Cursor at) EMBER_INLINED { at.put(exp_at(at, x, sum.max, exps) * scale, out); });
  }
}

template <class Line, class S, class T = Widened<S>>
HWY_INLINE void backward(const Line& line, bool logarithm, const S* y, const S* g, S* out) {
  if (logarithm) {
    const Pack<T> total = line.fold(SumOp(), [&](Cursor at) EMBER_INLINED { return at(g); });
    line.each([&](Cursor at) EMBER_INLINED { at.put(at(g) - exp(at(y)) * total, out); });
  } else {
    const Pack<T> mean = line.fold(SumOp(), [&](Cursor at) EMBER_INLINED { return at(g) * at(y); });
    line.each([&](Cursor at) EMBER_INLINED { at.put(at(y) * (at(g) - mean), out); });
  }
}

/// Many neighbouring lines, too long to stay in cache. Each pass goes over them row by row, in runs
/// that the processor can prefetch, and threads that have no other band share the rows.
template <class T>
struct Band {
  static constexpr std::int64_t widest = 4096 / sizeof(T);
  static constexpr std::int64_t max_chunks = 8;
  std::int64_t length;
  std::int64_t stride;
  std::int64_t lines;

  /// Calls `body(at, own)` for every element. `own` is its line's cursor in an array with one
  /// number for each line.
  template <class Body>
  HWY_INLINE void each(Body body) const {
    parallel_for(length, chunk(),
                 [&](std::int64_t first, std::int64_t last) HWY_ATTR { walk(first, last, body); });
  }

  /// Reduces `term(at, own)` over each line.
  template <class Op, class Term>
  HWY_INLINE void fold(Op op, T* totals, Term term) const {
    alignas(64) T parts[max_chunks][widest];
    parallel_for(length, chunk(), [&](std::int64_t first, std::int64_t last) HWY_ATTR {
      fold_rows(op, first, last, parts[first / chunk()], term);
    });
    std::copy_n(parts[0], widest, totals);
    for (std::int64_t i = 1; i < ceil_div(length, chunk()); ++i) combine(op, totals, parts[i]);
  }

 private:
  [[nodiscard]] std::int64_t chunk() const {
    return std::max(ceil_div(length, max_chunks), ceil_div(grain, lines));
  }

  template <class Body>
  HWY_INLINE void walk(std::int64_t first, std::int64_t last, Body body) const {
    constexpr std::int64_t lanes = Pack<T>::lanes;
    const Band band = *this;  // a local, which stores cannot alias
    for (std::int64_t row = first; row < last; ++row) {
      for (std::int64_t line = 0; line < band.lines; line += lanes)
        body(Cursor{row, row * band.stride + line, band.lines - line}, Cursor{0, line, lanes});
    }
  }

  template <class Op>
  HWY_INLINE void combine(Op /*op*/, T* totals, const T* more) const {
    walk(0, 1, [=](Cursor /*at*/, Cursor own) EMBER_INLINED {
      own.put(Op::combine(own(totals), own(more)), totals);
    });
  }

  /// Pairwise summation: rounding errors grow only with the logarithm of the length.
  template <class Op, class Term>
  void fold_rows(Op op, std::int64_t first, std::int64_t last, T* totals, Term term) const {
    if (last - first > 64) {
      alignas(64) T rest[widest];
      const std::int64_t middle = first + (last - first) / 2;
      fold_rows(op, first, middle, totals, term);
      fold_rows(op, middle, last, rest, term);
      return combine(op, totals, rest);
    }
    std::fill_n(totals, widest, Op::template identity<T>);
    walk(first, last, [=](Cursor at, Cursor own) EMBER_INLINED {
      own.put(Op::combine(own(totals), term(at, own)), totals);
    });
  }
};

template <class S, class T>
void forward(const Band<T>& band, bool logarithm, const S* x, S* out, T* exps) {
  alignas(64) T maxima[Band<T>::widest];
  alignas(64) T totals[Band<T>::widest];
  band.fold(FastMaxOp(), maxima, [=](Cursor at, Cursor /*own*/) EMBER_INLINED { return at(x); });
  band.fold(SumOp(), totals, [=, &maxima](Cursor at, Cursor own) EMBER_INLINED {
    const Pack<T> exp_x = exp(at(x) - shift(own(maxima)));
    if (exps != nullptr) at.put(exp_x, exps);
    return exp_x;
  });
  RowWalk<T>{band.lines}.each([&](Cursor own) EMBER_INLINED {
    const Pack<T> total = divisor(MaxAndSumExp<T>{own(maxima), own(totals)});
    own.put(logarithm ? log(total) : 1 / total, totals);
  });
  band.each([=, &maxima, &totals](Cursor at, Cursor own) EMBER_INLINED {
    at.put(logarithm ? at(x) - own(maxima) - own(totals)
                     : exp_at(at, x, own(maxima), exps) * own(totals),
           out);
  });
}

template <class S, class T>
void backward(const Band<T>& band, bool logarithm, const S* y, const S* g, S* out) {
  alignas(64) T totals[Band<T>::widest];
  band.fold(SumOp(), totals, [&](Cursor at, Cursor /*own*/) EMBER_INLINED {
    return logarithm ? at(g) : at(g) * at(y);
  });
  band.each([=, &totals](Cursor at, Cursor own) EMBER_INLINED {
    at.put(logarithm ? at(g) - exp(at(y)) * own(totals) : at(y) * (at(g) - own(totals)), out);
  });
}

/// The longest row of 16-bit floats whose exponentials are kept.
constexpr std::int64_t longest_kept_row = 4096;

template <class S>
struct Args {
  const S* input;
  const S* gradient;
  S* out;
  bool logarithm;

  /// Exponentials wait in `out`. 16 bits would round them twice, so there they wait in `spare`,
  /// which may be null.
  template <class Line>
  HWY_INLINE void run(const Line& line, std::int64_t start, Widened<S>* spare = nullptr) const {
    if (gradient != nullptr)
      return backward(line, logarithm, input + start, gradient + start, out + start);
    if constexpr (std::same_as<S, Widened<S>>) spare = out + start;
    forward(line, logarithm, input + start, out + start, logarithm ? nullptr : spare);
  }
};

template <class S>
void softmax_of(const Softmax& plan, const Tensor& input, const Tensor& out) {
  using T = Widened<S>;
  const Args<S> args{input.data<S>(), plan.gradient.data_or_null<S>(), out.data<S>(),
                     plan.logarithm};
  const std::int64_t length = input.size(plan.dim);
  const std::int64_t inner = input.shape().slice(plan.dim + 1, input.dim()).numel();
  const std::int64_t outer = input.numel() / (length * inner);
  if (inner == 1) {
    return parallel_for(outer, ceil_div(grain, length),
                        [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                          alignas(64) T spare[longest_kept_row];
                          for (std::int64_t row = begin; row < end; ++row) {
                            args.run(RowWalk<T>{length}, row * length,
                                     length <= longest_kept_row ? spare : nullptr);
                          }
                        });
  }
  const bool by_bands = inner >= 64 && length >= 64;
  const std::int64_t width = by_bands ? std::min(Band<T>::widest, inner) : Pack<T>::lanes;
  const std::int64_t groups = ceil_div(inner, width);
  parallel_for(outer * groups, ceil_div(grain, length * width),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 for (std::int64_t group = begin; group < end; ++group) {
                   const std::int64_t first = group % groups * width;
                   const std::int64_t start = group / groups * length * inner + first;
                   if (by_bands) {
                     args.run(Band<T>{length, inner, std::min(width, inner - first)}, start);
                   } else {
                     args.run(ColumnWalk<T>{length, inner, inner - first}, start);
                   }
                 }
               });
}

void softmax_kernel(const Softmax& plan, const Tensor& input, const Tensor& out) {
  dispatch_floating("softmax", out.dtype(), [&]<class S>() { softmax_of<S>(plan, input, out); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::softmax(const Softmax& plan, const Tensor& input, const Tensor& out) {
  if (out.numel() > 0) EMBER_FOR_TARGET(softmax_kernel)(plan, input, out);
}

}  // namespace ember::detail::cpu
#endif
