// Pooling passes for any windows. A thread works at one place in several planes, so it finds the
// geometry once for all of them, and their loads overlap.

#include "framework/backend/cuda/launch.cuh"
#include "framework/backend/cuda/pool_folds.cuh"
#include "framework/backend/cuda/walk.cuh"

namespace ember::detail::cuda {
namespace {

using Kind = Pooling::Kind;

constexpr int planes_per_thread = 4;

/// From a thread's number to its place and its planes.
class Sites {
 public:
  struct Site {
    std::int64_t at;  ///< in the plane
    std::int64_t index[max_window_axes];
    /// Past the last plane it is repeated. Its results are then written more than once.
    std::int64_t planes[planes_per_thread];
  };

  Sites(const Pooling& plan, std::int64_t WindowAxis::* extent, const Tensor& tensor)
      : width_(plan.axes[2].*extent),
        height_(plan.axes[1].*extent),
        plane_(plan.axes[0].*extent * height_.value() * width_.value()),
        planes_(tensor.numel() / plane_.value()) {}

  [[nodiscard]] std::int64_t threads() const {
    return ceil_div(planes_, planes_per_thread) * plane_.value();
  }

  [[nodiscard]] __device__ Site of(std::int64_t thread) const {
    const auto [batch, at] = plane_.divide(thread);
    const auto [row, w] = width_.divide(at);
    const auto [d, h] = height_.divide(row);
    Site site{at, {d, h, w}, {}};
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k)
      site.planes[k] = std::min(batch * planes_per_thread + k, planes_ - 1);
    return site;
  }

 private:
  Divisor width_;
  Divisor height_;
  Divisor plane_;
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
  Sites sites;
  PlaneData<const T, const Position> from;
  PlaneData<T, Position> to;

  __device__ void operator()(std::int64_t thread) const {
    const Sites::Site site = sites.of(thread);
    const auto& [depth, height, width] = plan.axes;
    const Taps deep = plan.taps(depth, site.index[0]);
    const Taps high = plan.taps(height, site.index[1]);
    const Taps wide = plan.taps(width, site.index[2]);
    const T* x[planes_per_thread];
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k)
      x[k] = from.values + site.planes[k] * plan.input_plane();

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
            folds[k] = folds[k].then(Fold::of(x[k][at], at));
        }
      }
    }

    const T divisor = divisor_of<T>(plan, deep, high, wide);
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      const std::int64_t i = site.planes[k] * plan.output_plane() + site.at;
      to.values[i] = folds[k].result(divisor);
      if constexpr (Fold::is_max) {
        if (to.positions == nullptr) continue;
        to.positions[i] = from.positions == nullptr
                              ? folds[k].at
                              : from.positions[site.planes[k] * plan.input_plane() + folds[k].at];
      }
    }
  }
};

/// `Position` is void for a sum or a mean.
template <class T, class Total, class Position>
struct SpreadElement {
  static constexpr bool is_max = !std::is_void_v<Position>;
  using Stored = std::conditional_t<is_max, Position, std::int32_t>;

  Pooling plan;
  Sites sites;
  std::array<Divisor, max_window_axes> strides;
  Divisor inner;
  std::int64_t block;
  PlaneData<const T, const Stored> from;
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
    const Sites::Site site = sites.of(thread);
    const IndexRange deep = windows_over(0, site.index[0]);
    const IndexRange high = windows_over(1, site.index[1]);
    const IndexRange wide = windows_over(2, site.index[2]);
    const auto lowest_own = static_cast<Stored>(inner.divide(site.at).quotient * block);
    const auto highest_own = static_cast<Stored>(lowest_own + block - 1);
    std::int64_t first[planes_per_thread];
    Stored arrived[planes_per_thread];
#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      first[k] = site.planes[k] * plan.output_plane();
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
              sums[k] += from.values[first[k] + row + w];
              arrived[k] = winners[k];
            }
          } else {
            const T share = 1 / divisor_of<T>(plan, deep_taps, high_taps, taps(2, w));
#pragma unroll
            for (int k = 0; k < planes_per_thread; ++k)
              sums[k] += from.values[first[k] + row + w] * share;
          }
        }
      }
    }

#pragma unroll
    for (int k = 0; k < planes_per_thread; ++k) {
      const std::int64_t i = site.planes[k] * plan.input_plane() + site.at;
      to.values[i] = static_cast<T>(sums[k]);
      if (is_max && to.positions != nullptr) to.positions[i] = arrived[k];
    }
  }
};

template <class T, class Total, class Position>
void spread_as(Queue& queue, const Pooling& plan, Blocks blocks, const Planes& from,
               const Planes& to) {
  using Spread = SpreadElement<T, Total, Position>;
  const Sites sites(plan, &WindowAxis::input, to.values);
  const auto stride = [&](int a) { return Divisor(plan.axes[a].stride); };
  for_each(queue, sites.threads(),
           Spread{plan,
                  sites,
                  {stride(0), stride(1), stride(2)},
                  Divisor(blocks.inner),
                  blocks.block,
                  decltype(Spread::from)(from),
                  decltype(Spread::to)(to)});
}

}  // namespace

void pool_windows(Queue& queue, const Pooling& plan, const Planes& from, const Planes& to) {
  const Sites sites(plan, &WindowAxis::output, to.values);
  dispatch_fold(plan, to, [&]<class Fold>() {
    using Pool = PoolWindow<Fold>;
    for_each(queue, sites.threads(),
             Pool{plan, sites, decltype(Pool::from)(from), decltype(Pool::to)(to)});
  });
}

void spread_windows(Queue& queue, const Pooling& plan, Blocks blocks, const Planes& from,
                    const Planes& to) {
  const bool is_wide = to.values.dtype() == DType::float64;
  const bool is_long = in_all_axes(most_windows, plan) > longest_narrow_sum;
  const auto choose = [&] {
    if (plan.kind != Kind::max) {
      if (is_wide) return spread_as<double, double, void>;
      return is_long ? spread_as<float, double, void> : spread_as<float, float, void>;
    }
    if (is_wide) return spread_as<double, double, std::int64_t>;
    if (from.positions.dtype() == DType::int64) return spread_as<float, double, std::int64_t>;
    return is_long ? spread_as<float, double, std::int32_t> : spread_as<float, float, std::int32_t>;
  };
  choose()(queue, plan, blocks, from, to);
}

}  // namespace ember::detail::cuda
