// Pooling passes for any windows. A thread works at one place in several planes, so it finds the
// geometry once for all of them, and their loads overlap.

#include "framework/backend/cuda/pool/folds.cuh"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

using Kind = Pooling::Kind;

constexpr int planes_per_thread = 4;

/// Maps a thread to a position and to the planes in which it works there.
class ThreadMap {
 public:
  struct Work {
    std::int64_t at;  ///< in the plane
    std::int64_t index[max_window_axes];
    /// Past the last plane it is repeated. Its results are then written more than once.
    std::int64_t planes[planes_per_thread];
  };

  ThreadMap(const Pooling& plan, std::int64_t WindowAxis::* extent, const Tensor& tensor)
      : width_(plan.axes[2].*extent),
        height_(plan.axes[1].*extent),
        plane_(plan.axes[0].*extent * height_.value() * width_.value()),
        planes_(tensor.numel() / plane_.value()) {}

  [[nodiscard]] std::int64_t threads() const {
    return ceil_div(planes_, planes_per_thread) * plane_.value();
  }

  [[nodiscard]] __device__ Work of(std::int64_t thread) const {
    const auto [batch, at] = plane_.divide(thread);
    const auto [row, w] = width_.divide(at);
    const auto [d, h] = height_.divide(row);
    Work work{at, {d, h, w}, {}};
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k)
      work.planes[k] = std::min(batch * planes_per_thread + k, planes_ - 1);
    return work;
  }

 private:
  FastDivmod width_;
  FastDivmod height_;
  FastDivmod plane_;
  std::int64_t planes_;
};

template <class T>
__device__ T divisor_of(const Pooling& plan, const Taps& deep, const Taps& high, const Taps& wide) {
  if (plan.kind != Kind::mean) return static_cast<T>(plan.divisor);
  return static_cast<T>(deep.counted) * static_cast<T>(high.counted) * static_cast<T>(wide.counted);
}

template <class Fold>
struct PoolWindow {
  using T = typename Fold::Value;
  using Position = typename Fold::Position;

  Pooling plan;
  ThreadMap thread_map;
  PlaneData<T, const Position> from;
  PlaneData<T, Position> to;

  __device__ void operator()(std::int64_t thread) const {
    const ThreadMap::Work work = thread_map.of(thread);
    const auto& [depth, height, width] = plan.axes;
    const Taps deep = plan.taps(depth, work.index[0]);
    const Taps high = plan.taps(height, work.index[1]);
    const Taps wide = plan.taps(width, work.index[2]);
    std::int64_t first[planes_per_thread];
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) first[k] = work.planes[k] * plan.input_plane();

    Fold folds[planes_per_thread];
#pragma unroll 1
    for (std::int64_t d = 0; d < deep.count; ++d) {
      const std::int64_t slice = (deep.first + d * depth.dilation) * height.input + high.first;
#pragma unroll 1
      for (std::int64_t h = 0; h < high.count; ++h) {
        const std::int64_t row = (slice + h * height.dilation) * width.input + wide.first;
#pragma unroll 2
        for (std::int64_t w = 0; w < wide.count; ++w) {
          const std::int64_t at = row + w * width.dilation;
#pragma unroll
          for (int k = 0; k < planes_per_thread; ++k)
            folds[k] = folds[k].then(Fold::of(from.value(first[k] + at), at));
        }
      }
    }

    const T divisor = divisor_of<T>(plan, deep, high, wide);
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      const std::int64_t i = work.planes[k] * plan.output_plane() + work.at;
      to.set_value(i, folds[k].result(divisor));
      if constexpr (Fold::is_max) {
        if (to.positions == nullptr) continue;
        to.positions[i] =
            from.positions == nullptr ? folds[k].at : from.positions[first[k] + folds[k].at];
      }
    }
  }
};

/// `Position` is void for a sum or a mean.
template <class T, class Total, class Position>
struct PoolBackward {
  static constexpr bool is_max = !std::is_void_v<Position>;
  using Stored = std::conditional_t<is_max, Position, std::int32_t>;

  Pooling plan;
  ThreadMap thread_map;
  std::array<FastDivmod, max_window_axes> strides;
  FastDivmod inner;
  std::int64_t block;
  PlaneData<T, const Stored> from;
  PlaneData<T, Stored> to;

  /// The windows that span an element. With dilation, some of them step over it.
  [[nodiscard]] __device__ IndexRange windows_over(int a, std::int64_t index) const {
    const WindowAxis& axis = plan.axes[a];
    if (plan.adaptive)
      return {index * axis.output / axis.input, ceil_div((index + 1) * axis.output, axis.input)};
    const std::int64_t padded = index + axis.padding;
    return {padded < axis.span() ? 0 : strides[a].divide(padded - axis.span()).quotient + 1,
            std::min(strides[a].divide(padded).quotient + 1, axis.output)};
  }

  [[nodiscard]] __device__ Taps taps(int a, std::int64_t window) const {
    return !is_max && plan.kind == Kind::mean ? plan.taps(plan.axes[a], window) : Taps{};
  }

  __device__ void operator()(std::int64_t thread) const {
    const ThreadMap::Work work = thread_map.of(thread);
    const IndexRange deep = windows_over(0, work.index[0]);
    const IndexRange high = windows_over(1, work.index[1]);
    const IndexRange wide = windows_over(2, work.index[2]);
    const auto lowest_own = static_cast<Stored>(inner.divide(work.at).quotient * block);
    const auto highest_own = static_cast<Stored>(lowest_own + block - 1);
    std::int64_t first[planes_per_thread];
    Stored arrived[planes_per_thread];
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      first[k] = work.planes[k] * plan.output_plane();
      arrived[k] = -1;
    }

    Total sums[planes_per_thread] = {};
#pragma unroll 1
    for (std::int64_t d = deep.begin; d < deep.end; ++d) {
      const Taps deep_taps = taps(0, d);
#pragma unroll 1
      for (std::int64_t h = high.begin; h < high.end; ++h) {
        const Taps high_taps = taps(1, h);
        const std::int64_t row = (d * plan.axes[1].output + h) * plan.axes[2].output;
#pragma unroll 1
        for (std::int64_t w = wide.begin; w < wide.end; ++w) {
          if constexpr (is_max) {
            Stored winners[planes_per_thread];
#pragma unroll
            for (int k = 0; k < planes_per_thread; ++k)
              winners[k] = from.positions[first[k] + row + w];
#pragma unroll
            for (int k = 0; k < planes_per_thread; ++k) {
              if (winners[k] < lowest_own || winners[k] > highest_own) continue;
              sums[k] += from.value(first[k] + row + w);
              arrived[k] = winners[k];
            }
          } else {
            const T share = 1 / divisor_of<T>(plan, deep_taps, high_taps, taps(2, w));
#pragma unroll
            for (int k = 0; k < planes_per_thread; ++k)
              sums[k] += from.value(first[k] + row + w) * share;
          }
        }
      }
    }

#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      const std::int64_t i = work.planes[k] * plan.input_plane() + work.at;
      to.set_value(i, static_cast<T>(sums[k]));
      if (is_max && to.positions != nullptr) to.positions[i] = arrived[k];
    }
  }
};

template <class T, class Total, class Position>
void backward_as(Queue& queue, const Pooling& plan, PositionBlocks blocks, const Planes& from,
                 const Planes& to) {
  using Backward = PoolBackward<T, Total, Position>;
  const ThreadMap thread_map(plan, &WindowAxis::input, to.values);
  const auto stride = [&](int a) { return FastDivmod(plan.axes[a].stride); };
  for_each(queue, thread_map.threads(),
           Backward{plan,
                    thread_map,
                    {stride(0), stride(1), stride(2)},
                    FastDivmod(blocks.inner),
                    blocks.block,
                    decltype(Backward::from)(from),
                    decltype(Backward::to)(to)});
}

}  // namespace

void pool_windows(Queue& queue, const Pooling& plan, const Planes& from, const Planes& to) {
  const ThreadMap thread_map(plan, &WindowAxis::output, to.values);
  dispatch_fold(plan, to, [&]<class Fold>() {
    using Pool = PoolWindow<Fold>;
    for_each(queue, thread_map.threads(),
             Pool{plan, thread_map, decltype(Pool::from)(from), decltype(Pool::to)(to)});
  });
}

void pool_windows_backward(Queue& queue, const Pooling& plan, PositionBlocks blocks,
                           const Planes& from, const Planes& to) {
  const bool is_wide = to.values.dtype() == DType::float64;
  const bool is_long = product_over_axes(max_windows, plan) > longest_float32_sum;
  const auto choose = [&] {
    if (plan.kind != Kind::max) {
      if (is_wide) return backward_as<double, double, void>;
      return is_long ? backward_as<float, double, void> : backward_as<float, float, void>;
    }
    if (is_wide) return backward_as<double, double, std::int64_t>;
    if (from.positions.dtype() == DType::int64) return backward_as<float, double, std::int64_t>;
    return is_long ? backward_as<float, double, std::int32_t>
                   : backward_as<float, float, std::int32_t>;
  };
  choose()(queue, plan, blocks, from, to);
}

}  // namespace ember::detail::cuda
