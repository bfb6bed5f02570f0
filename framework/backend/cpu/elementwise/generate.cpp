// Kernels that take no input: random numbers and sequences.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/formulas/integer.hpp"
#include "framework/backend/formulas/random.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t random_grain = 4096;  // a multiple of every block's size
constexpr std::int64_t sequence_grain = 65536;

template <class S, class Draw, class Shape>
void fill_by_blocks(const Tensor& out, std::int64_t first, Draw draw, Shape shape) {
  constexpr auto per_block = static_cast<std::int64_t>(RandomBlock<Widened<S>>().size());
  S* const data = out.data<S>();
  parallel_for(out.numel(), random_grain, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; i += per_block) {
      const auto block = draw(static_cast<std::uint64_t>((first + i) / per_block));
      for (std::int64_t k = 0; k < std::min(per_block, end - i); ++k) data[i + k] = shape(block[k]);
    }
  });
}

template <class S, class Element>
void fill_by_index(const Tensor& out, std::int64_t grain, Element element) {
  S* const data = out.data<S>();
  parallel_for(out.numel(), grain, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) data[i] = convert<S>(element(i));
  });
}

template <class S>
void fill_with_floats(const Distribution& distribution, RandomState state, const Tensor& out) {
  using T = Widened<S>;
  const auto a = distribution.a.to<T>();
  const auto b = distribution.b.to<T>();
  if (distribution.kind == Distribution::Kind::normal) {
    fill_by_blocks<S>(
        out, distribution.first, [=](std::uint64_t block) { return normal_block<T>(state, block); },
        [=](T normal) { return scale_normal<S>(normal, a, b); });
  } else {
    fill_by_blocks<S>(
        out, distribution.first,
        [=](std::uint64_t block) { return uniform_block<T>(state, block); },
        [=](T unit) { return scale_uniform<S>(unit, a, b); });
  }
}

}  // namespace

void CpuBackend::random(const Distribution& distribution, const RandomState& state,
                        const Tensor& out) {
  if (distribution.kind != Distribution::Kind::integer) {
    dispatch_floating("random", out.dtype(),
                      [&]<class S>() { fill_with_floats<S>(distribution, state, out); });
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
