#pragma once

// What reductions, softmax and cross entropy share: crews for lines that lie either way, and the
// sum of a line's exponentials.

#include "framework/backend/cuda/crew.cuh"
#include "framework/backend/cuda/elements.cuh"
#include "framework/backend/cuda/math.cuh"

namespace ember::detail::cuda {

/// Gives each of `count` lines a crew. Neighbouring threads must read neighbouring elements, so a
/// crew is a row of its block, or a column where the lines lie side by side.
class Lines {
 public:
  /// A line is `strips` packets long.
  Lines(std::int64_t count, std::int64_t strips, bool side_by_side)
      : count_(count), threads_(ceil_div(strips, strips_per_thread)), side_by_side_(side_by_side) {}

  [[nodiscard]] Grid grid() const {
    if (!side_by_side_) return crews_for(count_, threads_);
    const unsigned size = power_of_two(threads_, usual_block / power_of_two(count_, warp_size));
    const unsigned crews = power_of_two(count_, static_cast<int>(usual_block / size));
    return {block_count(ceil_div(count_, crews)), dim3(crews, size)};
  }

  /// This thread's number in its crew, and how many there are.
  [[nodiscard]] __device__ int rank() const { return side_by_side_ ? threadIdx.y : threadIdx.x; }
  [[nodiscard]] __device__ int size() const { return side_by_side_ ? blockDim.y : blockDim.x; }

  /// As `for_crew_lines`.
  template <class Body>
  __device__ void each(Body body) const {
    const std::int64_t crews = side_by_side_ ? blockDim.x : blockDim.y;
    for (std::int64_t first = blockIdx.x * crews; first < count_; first += gridDim.x * crews) {
      const std::int64_t line = first + (side_by_side_ ? threadIdx.x : threadIdx.y);
      body(line < count_ ? line : count_ - 1, line < count_);
    }
  }

  /// Calls `body(first, count)` for this thread's packets of a line of `length` elements.
  template <int lanes, class Body>
  __device__ void walk(std::int64_t length, Body body) const {
    for (std::int64_t first = std::int64_t{rank()} * lanes; first < length;
         first += std::int64_t{size()} * lanes)
      body(first, length - first < lanes ? static_cast<int>(length - first) : lanes);
  }

  template <class T, class Join>
  [[nodiscard]] __device__ T join(T value, Join how) const {
    return side_by_side_ ? join_column(value, how) : join_crew(value, how);
  }

 private:
  /// Fewer would spend their time on joining.
  static constexpr std::int64_t strips_per_thread = 4;

  std::int64_t count_;
  std::int64_t threads_;
  bool side_by_side_;
};

/// The sum of `term(i)` over the first `count` lanes. Sums of such sums are kept in double, so the
/// length of a line costs no accuracy.
template <int lanes, class Term>
__device__ double sum_lanes(int count, Term term) {
  auto sum = term(0);
#pragma unroll
  for (int i = 1; i < lanes; ++i) sum += i < count ? term(i) : 0;
  return sum;
}

/// The sum of some exponentials is `total * exp(shift())`, which cannot overflow.
template <class T>
struct Exponentials {
  double total = 0;
  T top = lowest<T>;

  [[nodiscard]] __device__ T shift() const { return isinf(top) ? 0 : top; }

  /// What turns the exponentials into probabilities. A line with an infinite top has none.
  [[nodiscard]] __device__ T divisor() const {
    return isinf(top) ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(total);
  }

  /// Spare lanes must repeat one of the others.
  template <int lanes>
  __device__ void add(const Packet<T, lanes>& x, int count) {
    T greatest = top;
#pragma unroll
    for (int i = 0; i < lanes; ++i) greatest = maximum(greatest, x[i]);
    raise_to(greatest);
    total += sum_lanes<lanes>(count, [&](int i) { return exp(x[i] - shift()); });
  }

  __device__ friend Exponentials operator+(Exponentials a, Exponentials b) {
    a.raise_to(maximum(a.top, b.top));
    b.raise_to(a.top);
    return {a.total + b.total, a.top};
  }

 private:
  __device__ void raise_to(T greatest) {
    if (greatest == top) return;
    // An infinite top brings an infinite total with it, and the scale must not make that NaN.
    if (!isinf(greatest)) total *= exp(top - greatest);
    top = greatest;
  }
};

/// The exponentials of a whole line, for every thread of its crew.
template <class T>
__device__ Exponentials<T> exponentials(const Lines& lines, const T* x, std::int64_t length,
                                        std::int64_t stride) {
  Exponentials<T> sum;
  lines.walk<lanes_of<T>>(length, [&](std::int64_t first, int count) {
    sum.add(load<T, lanes_of<T>>(x + first * stride, count, stride), count);
  });
  return lines.join(sum, Plus());
}

}  // namespace ember::detail::cuda
