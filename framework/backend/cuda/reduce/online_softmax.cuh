#pragma once

// The online softmax normaliser (Milakov and Gimelshein, 2018): a line's maximum and its sum of
// exponentials in one pass. Softmax, logsumexp, cross entropy and attention share it.

#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

namespace ember::detail::cuda {

/// The sum of some exponentials is `total * exp(shift())`, which cannot overflow.
template <class T>
struct OnlineSoftmax {
  double total = 0;
  T max = lowest<T>();

  [[nodiscard]] __device__ T shift() const { return isinf(max) ? 0 : max; }

  /// What turns the exponentials into probabilities. A line with an infinite maximum has none.
  [[nodiscard]] __device__ T divisor() const {
    return isinf(max) ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(total);
  }

  /// Spare lanes must repeat one of the others.
  template <int lanes>
  __device__ void add(const Packet<T, lanes>& x, int count) {
    T new_max = max;
#pragma unroll
    for (int i = 0; i < lanes; ++i) new_max = maximum(new_max, x[i]);
    rescale_to(new_max);
    total += sum_lanes<lanes>(count, [&](int i) { return exp(x[i] - shift()); });
  }

  __device__ friend OnlineSoftmax operator+(OnlineSoftmax a, OnlineSoftmax b) {
    a.rescale_to(maximum(a.max, b.max));
    b.rescale_to(a.max);
    return {a.total + b.total, a.max};
  }

 private:
  __device__ void rescale_to(T new_max) {
    if (new_max == max) return;
    // An infinite maximum brings an infinite total with it, and the scale must not make that NaN.
    if (!isinf(new_max)) total *= exp(max - new_max);
    max = new_max;
  }
};

/// The state after a whole line, for every thread of its group.
template <class S>
__device__ OnlineSoftmax<Widened<S>> online_softmax(const BlockReduce& block, const S* x,
                                                    std::int64_t length, std::int64_t stride) {
  OnlineSoftmax<Widened<S>> sum;
  block.for_each_packet<lanes_of<S>>(length, [&](std::int64_t first, int count) {
    sum.add(load_wide(x + first * stride, count, stride), count);
  });
  return block.reduce(sum, Plus());
}

}  // namespace ember::detail::cuda
