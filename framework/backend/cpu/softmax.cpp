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
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const std::int64_t groups = ceil_div(inner, lanes);
  parallel_for(outer * groups, ceil_div(grain, length * lanes),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 for (std::int64_t group = begin; group < end; ++group) {
                   const std::int64_t first = group % groups * lanes;
                   arrays.run(Across<T>{length, inner, inner - first},
                              group / groups * length * inner + first);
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
