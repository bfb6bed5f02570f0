// Kernels that take no input: random numbers and sequences.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/elementwise/random_kernels.hpp"
#include "framework/backend/formulas/integer.hpp"
#include "framework/backend/formulas/random.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t random_grain = 4096;  // a multiple of every block's size
constexpr std::int64_t sequence_grain = 65536;

template <class S, class Element>
void fill_by_index(const Tensor& out, std::int64_t grain, Element element) {
  S* const data = out.data<S>();
  parallel_for(out.numel(), grain, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) data[i] = convert<S>(element(i));
  });
}

}  // namespace

void CpuBackend::random(const Distribution& distribution, const RandomState& state,
                        const Tensor& out) {
  if (distribution.kind != Distribution::Kind::integer) {
    parallel_for(out.numel(), random_grain, [&](std::int64_t begin, std::int64_t end) {
      draw_floats(distribution, state, out, begin, end);
    });
    return;
  }
  const auto low = distribution.a.to<std::int64_t>();
  const auto high = distribution.b.to<std::int64_t>();
  dispatch(out.dtype(), [&]<class S>() {
    fill_by_index<S>(out, random_grain, [=](std::int64_t i) {
      return random_integer(state, static_cast<std::uint64_t>(i), low, high);
    });
  });
}

void CpuBackend::arange(Scalar start, Scalar step, const Tensor& out) {
  dispatch(out.dtype(), [&]<class S>() {
    if (is_floating(start.dtype()) || is_floating(step.dtype())) {
      fill_by_index<S>(out, sequence_grain,
                       [first = start.to<double>(), gap = step.to<double>()](std::int64_t i) {
                         return first + static_cast<double>(i) * gap;
                       });
    } else {
      fill_by_index<S>(
          out, sequence_grain,
          [first = start.to<std::int64_t>(), gap = step.to<std::int64_t>()](std::int64_t i) {
            return integers::plus(first, integers::times(i, gap));
          });
    }
  });
}

}  // namespace ember::detail::cpu
