// Kernels that take no input: random numbers and sequences.

#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/arguments.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/formulas/integer.hpp"
#include "framework/backend/formulas/random.hpp"

namespace ember::detail::cuda {
namespace {

template <class S>
void draw_floats(Queue& queue, const Distribution& distribution, Fed<RandomState> state,
                 const Tensor& out) {
  using T = Widened<S>;
  const bool is_normal = distribution.kind == Distribution::Kind::normal;
  const auto a = distribution.a.to<T>();
  const auto b = distribution.b.to<T>();
  S* const data = out.data<S>();
  const std::int64_t size = out.numel();
  const std::int64_t first_block = distribution.first / lanes_of<T>;
  for_each(queue, ceil_div(size, lanes_of<T>), [=] __device__(std::int64_t block) {
    const auto number = static_cast<std::uint64_t>(first_block + block);
    const RandomBlock<T> drawn =
        is_normal ? normal_block<T>(*state, number) : uniform_block<T>(*state, number);
    Packet<S, lanes_of<T>> values;
#pragma unroll
    for (int i = 0; i < lanes_of<T>; ++i)
      values[i] = is_normal ? scale_normal<S>(drawn[i], a, b) : scale_uniform<S>(drawn[i], a, b);
    store(values, data + block * lanes_of<T>, size - block * lanes_of<T>);
  });
}

void draw_integers(Queue& queue, std::int64_t low, std::int64_t high, Fed<RandomState> state,
                   const Tensor& out) {
  void* const data = out.bytes();
  const DType dtype = out.dtype();
  for_each(queue, out.numel(), [=] __device__(std::int64_t i) {
    store_as(random_integer(*state, static_cast<std::uint64_t>(i), low, high), data, dtype, i);
  });
}

__device__ double term(double first, double step, std::int64_t i) {
  return first + static_cast<double>(i) * step;
}
__device__ std::int64_t term(std::int64_t first, std::int64_t step, std::int64_t i) {
  return integers::plus(first, integers::times(i, step));
}

template <class T>
void fill_sequence(Queue& queue, T first, T step, const Tensor& out) {
  void* const data = out.bytes();
  const DType dtype = out.dtype();
  for_each(queue, out.numel(),
           [=] __device__(std::int64_t i) { store_as(term(first, step, i), data, dtype, i); });
}

}  // namespace

void CudaBackend::random(const Distribution& distribution, const RandomState& state,
                         const Tensor& out) {
  const Fed fed(state);
  if (distribution.kind == Distribution::Kind::integer) {
    draw_integers(queue_, distribution.a.to<std::int64_t>(), distribution.b.to<std::int64_t>(), fed,
                  out);
    return learn_from_random(distribution, out);
  }
  dispatch_floating("random", out.dtype(),
                    [&]<class S>() { draw_floats<S>(queue_, distribution, fed, out); });
}

void CudaBackend::arange(Scalar start, Scalar step, const Tensor& out) {
  if (is_floating(start.dtype()) || is_floating(step.dtype()))
    return fill_sequence(queue_, start.to<double>(), step.to<double>(), out);
  fill_sequence(queue_, start.to<std::int64_t>(), step.to<std::int64_t>(), out);
  learn_from_arange(start, step, out);
}

}  // namespace ember::detail::cuda
