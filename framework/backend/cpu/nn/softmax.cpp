// softmax and log_softmax, forward and backward, a line at a time while it is in cache.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// The elements that are worth a thread's while.
constexpr std::int64_t grain = 16384;

template <class Line, class T>
HWY_INLINE void forward(const Line& line, bool logarithm, const T* x, T* out) {
  const Exponentials<T> sum = exponentials(line, x, [&](Spot at, Pack<T> power) EMBER_INLINED {
    if (!logarithm) at.put(power, out);
  });
  if (logarithm) {
    const Pack<T> log_total = log(divisor(sum));
    line.each([&](Spot at) EMBER_INLINED { at.put(at(x) - sum.top - log_total, out); });
  } else {
    const Pack<T> scale = 1 / divisor(sum);
    line.each([&](Spot at) EMBER_INLINED { at.put(at(out) * scale, out); });
  }
}

template <class Line, class T>
HWY_INLINE void backward(const Line& line, bool logarithm, const T* y, const T* g, T* out) {
  if (logarithm) {
    const Pack<T> total = line.fold(Plus(), [&](Spot at) EMBER_INLINED { return at(g); });
    line.each([&](Spot at) EMBER_INLINED { at.put(at(g) - exp(at(y)) * total, out); });
  } else {
    const Pack<T> mean = line.fold(Plus(), [&](Spot at) EMBER_INLINED { return at(g) * at(y); });
    line.each([&](Spot at) EMBER_INLINED { at.put(at(y) * (at(g) - mean), out); });
  }
}

/// Many neighbouring lines, too long to stay in cache. Each pass goes over them row by row, in runs
/// that the processor can prefetch, and threads that have no other band share the rows.
template <class T>
struct Band {
  static constexpr std::int64_t widest = 4096 / sizeof(T);
  static constexpr std::int64_t most_chunks = 8;
  std::int64_t length;
  std::int64_t stride;
  std::int64_t lines;

  /// Calls `body(spot, own)` for every element. `own` is its line's spot in an array with one
  /// number for each line.
  template <class Body>
  HWY_INLINE void each(Body body) const {
    parallel_for(length, chunk(),
                 [&](std::int64_t first, std::int64_t last) HWY_ATTR { walk(first, last, body); });
  }

  /// Joins `term(spot, own)` over each line.
  template <class Op, class Term>
  HWY_INLINE void fold(Op op, T* totals, Term term) const {
    alignas(64) T parts[most_chunks][widest];
    parallel_for(length, chunk(), [&](std::int64_t first, std::int64_t last) HWY_ATTR {
      fold_rows(op, first, last, parts[first / chunk()], term);
    });
    std::copy_n(parts[0], widest, totals);
    for (std::int64_t i = 1; i < ceil_div(length, chunk()); ++i) join(op, totals, parts[i]);
  }

 private:
  [[nodiscard]] std::int64_t chunk() const {
    return std::max(ceil_div(length, most_chunks), ceil_div(grain, lines));
  }

  template <class Body>
  HWY_INLINE void walk(std::int64_t first, std::int64_t last, Body body) const {
    constexpr std::int64_t lanes = Pack<T>::lanes;
    const Band band = *this;  // which no store can change
    for (std::int64_t row = first; row < last; ++row) {
      for (std::int64_t line = 0; line < band.lines; line += lanes)
        body(Spot{row, row * band.stride + line, band.lines - line}, Spot{0, line, lanes});
    }
  }

  template <class Op>
  HWY_INLINE void join(Op /*op*/, T* totals, const T* more) const {
    walk(0, 1, [=](Spot /*at*/, Spot own) EMBER_INLINED {
      own.put(Op::join(own(totals), own(more)), totals);
    });
  }

  /// Halves are joined in pairs, so rounding errors grow only with the logarithm of the length.
  template <class Op, class Term>
  void fold_rows(Op op, std::int64_t first, std::int64_t last, T* totals, Term term) const {
    if (last - first > 64) {
      alignas(64) T rest[widest];
      const std::int64_t middle = first + (last - first) / 2;
      fold_rows(op, first, middle, totals, term);
      fold_rows(op, middle, last, rest, term);
      return join(op, totals, rest);
    }
    std::fill_n(totals, widest, Op::template neutral<T>);
    walk(first, last, [=](Spot at, Spot own) EMBER_INLINED {
      own.put(Op::join(own(totals), term(at, own)), totals);
    });
  }
};

template <class T>
void forward(const Band<T>& band, bool logarithm, const T* x, T* out) {
  alignas(64) T tops[Band<T>::widest];
  alignas(64) T totals[Band<T>::widest];
  band.fold(Top(), tops, [=](Spot at, Spot /*own*/) EMBER_INLINED { return at(x); });
  band.fold(Plus(), totals, [=, &tops](Spot at, Spot own) EMBER_INLINED {
    const Pack<T> power = exp(at(x) - shift(own(tops)));
    if (!logarithm) at.put(power, out);
    return power;
  });
  Along<T>{band.lines}.each([&](Spot own) EMBER_INLINED {
    const Pack<T> total = divisor(Exponentials<T>{own(tops), own(totals)});
    own.put(logarithm ? log(total) : 1 / total, totals);
  });
  band.each([=, &tops, &totals](Spot at, Spot own) EMBER_INLINED {
    at.put(logarithm ? at(x) - own(tops) - own(totals) : at(out) * own(totals), out);
  });
}

template <class T>
void backward(const Band<T>& band, bool logarithm, const T* y, const T* g, T* out) {
  alignas(64) T totals[Band<T>::widest];
  band.fold(Plus(), totals,
            [&](Spot at, Spot /*own*/) EMBER_INLINED { return logarithm ? at(g) : at(g) * at(y); });
  band.each([=, &totals](Spot at, Spot own) EMBER_INLINED {
    at.put(logarithm ? at(g) - exp(at(y)) * own(totals) : at(y) * (at(g) - own(totals)), out);
  });
}

template <class T>
struct Arrays {
  const T* input;
  const T* gradient;
  T* out;
  bool logarithm;

  template <class Line>
  HWY_INLINE void run(const Line& line, std::int64_t start) const {
    if (gradient == nullptr) return forward(line, logarithm, input + start, out + start);
    backward(line, logarithm, input + start, gradient + start, out + start);
  }
};

template <class T>
void softmax_of(const Softmax& plan, const Tensor& input, const Tensor& out) {
  const Arrays<T> arrays{input.data<T>(), plan.gradient.data_or_null<T>(), out.data<T>(),
                         plan.logarithm};
  const std::int64_t length = input.size(plan.dim);
  const std::int64_t inner = input.shape().slice(plan.dim + 1, input.dim()).numel();
  const std::int64_t outer = input.numel() / (length * inner);
  if (inner == 1) {
    return parallel_for(outer, ceil_div(grain, length),
                        [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                          for (std::int64_t row = begin; row < end; ++row) {
                            arrays.run(Along<T>{length}, row * length);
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
                     arrays.run(Band<T>{length, inner, std::min(width, inner - first)}, start);
                   } else {
                     arrays.run(Across<T>{length, inner, inner - first}, start);
                   }
                 }
               });
}

void softmax_kernel(const Softmax& plan, const Tensor& input, const Tensor& out) {
  (out.dtype() == DType::float32 ? softmax_of<float> : softmax_of<double>)(plan, input, out);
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
