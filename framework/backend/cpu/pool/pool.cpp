// Pooling: the choice of a method, and the fallback that takes any windows, one at a time.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <type_traits>
#include <vector>

#include "framework/backend/common/global_pooling.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/elementwise/strip.hpp"
#include "framework/backend/cpu/pool/tiles.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Kind = Pooling::Kind;

/// The fewest elements per task.
constexpr std::int64_t grain = 16384;
/// So many float32 terms can be added one after another, within 1e-5 of their magnitudes.
constexpr std::int64_t longest_float32_sum = 128;

/// One window, in all axes.
struct Window {
  const Pooling& plan;
  const Taps& deep;
  const Taps& high;
  const Taps& wide;

  [[nodiscard]] std::int64_t first() const { return row(0, 0); }

  [[nodiscard]] double divisor() const {
    if (plan.kind != Kind::mean) return static_cast<double>(plan.divisor);
    return static_cast<double>(deep.counted) * static_cast<double>(high.counted) *
           static_cast<double>(wide.counted);
  }

  /// Calls `visit` with the position in the plane at which each row starts.
  template <class Visit>
  void each_row(Visit visit) const {
    for (std::int64_t d = 0; d < deep.count; ++d) {
      for (std::int64_t h = 0; h < high.count; ++h) visit(row(d, h));
    }
  }

  /// Calls `visit` with each position, in row-major order.
  template <class Visit>
  void each(Visit visit) const {
    each_row([&](std::int64_t start) {
      for (std::int64_t w = 0; w < wide.count; ++w) visit(start + w * plan.axes[2].dilation);
    });
  }

  [[nodiscard]] std::int64_t row(std::int64_t d, std::int64_t h) const {
    const auto& [depth, height, width] = plan.axes;
    const std::int64_t slice = deep.first + d * depth.dilation;
    return (slice * height.input + high.first + h * height.dilation) * width.input + wide.first;
  }
};

/// The windows of a plane.
class Windows {
 public:
  explicit Windows(const Pooling& plan) : plan_(plan) {
    for (int a = 0; a < max_window_axes; ++a) {
      const WindowAxis& axis = plan.axes[a];
      for (std::int64_t w = 0; w < axis.output; ++w) taps_[a].push_back(plan.taps(axis, w));
    }
  }

  /// Calls `visit(window, i)` with the windows in order, counting from `i`.
  template <class Visit>
  void each(std::int64_t i, Visit visit) const {
    for (const Taps& deep : taps_[0]) {
      for (const Taps& high : taps_[1]) {
        for (const Taps& wide : taps_[2]) visit(Window{plan_, deep, high, wide}, i++);
      }
    }
  }

 private:
  const Pooling& plan_;
  std::array<std::vector<Taps>, max_window_axes> taps_;
};

void share_planes(const Pooling& plan, const Tensor& pooled,
                  FunctionRef<void(std::int64_t, std::int64_t)> body) {
  const std::int64_t size = std::max(plan.input_plane(), plan.output_plane());
  parallel_for(pooled.numel() / plan.output_plane(), ceil_div(grain, size), body);
}

template <class T>
std::int64_t argmax(const Window& window, const T* x) {
  std::int64_t best = window.first();
  Widened<T> top = x[best];
  window.each([&](std::int64_t at) {
    if (x[at] <= top || std::isnan(top)) return;
    top = x[at];
    best = at;
  });
  return best;
}

template <class T, class Position>
void pool_windows(const Pooling& plan, const Tensor& input, const Tensor& out,
                  const Tensor& positions) {
  const Windows all_windows(plan);
  T* const y = out.data<T>();
  auto* const indices = positions.data_or_null<Position>();
  share_planes(plan, out, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin; plane < end; ++plane) {
      const T* x = input.data<T>() + plane * plan.input_plane();
      all_windows.each(plane * plan.output_plane(), [&](const Window& window, std::int64_t i) {
        if (plan.kind == Kind::max) {
          const std::int64_t best = argmax(window, x);
          y[i] = x[best];
          if (indices != nullptr) indices[i] = static_cast<Position>(best);
        } else {
          double sum = 0;
          window.each_row([&](std::int64_t start) {
            sum = std::transform_reduce(x + start, x + start + window.wide.count, sum, std::plus(),
                                        [](T term) -> double { return term; });
          });
          y[i] = static_cast<T>(static_cast<Widened<T>>(sum / window.divisor()));
        }
      });
    }
  });
}

/// Whether an element may lie in more windows than a short sum has terms.
bool overlaps_much(const Pooling& plan) {
  std::int64_t windows = 1;
  for (const WindowAxis& axis : plan.axes) {
    const std::int64_t most =
        plan.adaptive ? ceil_div(axis.output, axis.input) + 1 : ceil_div(axis.span(), axis.stride);
    windows *= std::min(most, axis.output);
  }
  return windows > longest_float32_sum;
}

/// Makes each plane of `out` what `add(sums, plane)` adds to zeros of the type `Sum`.
template <class T, class Sum, class Add>
void accumulate_in(const Pooling& plan, const Tensor& gradient, const Tensor& out, Add add) {
  const std::int64_t size = plan.input_plane();
  const ConvertKernel narrow = convert_kernel(dtype_of<Sum>, dtype_of<T>);
  share_planes(plan, gradient, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<Sum> sums(std::is_same_v<T, Sum> ? 0 : size);
    for (std::int64_t plane = begin; plane < end; ++plane) {
      T* const result = out.data<T>() + plane * size;
      if constexpr (std::is_same_v<T, Sum>) {
        std::fill_n(result, size, 0);
        add(result, plane);
      } else {
        std::fill_n(sums.data(), size, 0);
        add(sums.data(), plane);
        narrow(sums.data(), result, size);
      }
    }
  });
}

template <class T, class Add>
void accumulate(const Pooling& plan, const Tensor& gradient, const Tensor& out, Add add) {
  if (overlaps_much(plan)) return accumulate_in<T, double>(plan, gradient, out, add);
  accumulate_in<T, Widened<T>>(plan, gradient, out, add);
}

template <class T, class Position>
void max_backward(const Pooling& plan, const Tensor& gradient, const Tensor& positions,
                  const Tensor& out) {
  const std::int64_t count = plan.output_plane();
  accumulate<T>(plan, gradient, out, [&](auto* sums, std::int64_t plane) {
    const T* g = gradient.data<T>() + plane * count;
    const Position* indices = positions.data<Position>() + plane * count;
    for (std::int64_t i = 0; i < count; ++i) sums[indices[i]] += g[i];
  });
}

template <class T>
void sum_backward(const Pooling& plan, const Tensor& gradient, const Tensor& out) {
  const Windows all_windows(plan);
  const T* g = gradient.data<T>();
  accumulate<T>(plan, gradient, out, [&]<class Sum>(Sum* sums, std::int64_t plane) {
    all_windows.each(plane * plan.output_plane(), [&](const Window& window, std::int64_t i) {
      const auto share = static_cast<Sum>(g[i] / window.divisor());
      window.each_row([=, count = window.wide.count](std::int64_t start) {
        for (std::int64_t at = start; at < start + count; ++at) sums[at] += share;
      });
    });
  });
}

/// Calls `body` with a value and a position of the types that the plan has for `dtype`.
template <class Body>
void with_types(const Pooling& plan, DType dtype, Body body) {
  dispatch_floating("pool", dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (plan.position_dtype(dtype) == DType::int32) return body(T{}, std::int32_t{});
    }
    body(T{}, std::int64_t{});
  });
}

}  // namespace

void CpuBackend::pool(const Pooling& plan, const Tensor& input, const Tensor& out,
                      const Tensor& positions) {
  if (out.numel() == 0) return;
  if (is_global(plan)) return pool_globally(plan, input, out, positions);
  const bool fits_lanes =
      !positions.defined() || size_of(positions.dtype()) == size_of(widened(out.dtype()));
  if (suits_tiles(plan, false) && fits_lanes) {
    return pool_tiles(Tiles::forward(plan), input, out, positions);
  }
  with_types(plan, out.dtype(), [&]<class T, class Position>(T, Position) {
    pool_windows<T, Position>(plan, input, out, positions);
  });
}

void CpuBackend::pool_backward(const Pooling& plan, const Tensor& gradient, const Tensor& positions,
                               const Tensor& out) {
  if (gradient.numel() == 0) return fill(out, 0);
  if (plan.kind != Kind::max) {
    if (is_global(plan)) return pool_globally_backward(plan, gradient, out);
    if (suits_tiles(plan, true)) return pool_tiles(Tiles::backward(plan), gradient, out, {});
  }
  with_types(plan, out.dtype(), [&]<class T, class Position>(T, Position) {
    if (plan.kind == Kind::max) return max_backward<T, Position>(plan, gradient, positions, out);
    sum_backward<T>(plan, gradient, out);
  });
}

}  // namespace ember::detail::cpu
