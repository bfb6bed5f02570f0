// grid_sample, with a point in each lane, and the blends of interpolate. A plane of a gradient has
// one writer.

#include "framework/backend/plans/sampling.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/sampling.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

#define EMBER_FORMULA HWY_INLINE
#include "framework/backend/formulas/grid-inl.hpp"
#undef EMBER_FORMULA

/// The fewest elements per task.
constexpr std::int64_t grain = 16384;

/// `count` points, from point `first` of the whole batch.
template <class T>
HWY_INLINE GridPoint<Pack<T>> locate(const GridArgs<T>& args, std::int64_t first,
                                     std::int64_t count) {
  const T* pairs = args.grid + 2 * first;
  T last_pairs[2 * Pack<T>::lanes];
  if (count < Pack<T>::lanes) {
    std::fill(std::copy_n(pairs, 2 * count, last_pairs), std::end(last_pairs), 0);
    pairs = last_pairs;
  }
  Pack<T> x, y;
  hn::LoadInterleaved2(typename Pack<T>::Tag(), pairs, x.raw, y.raw);
  return {grid_coordinate(x, args.width, args.rules), grid_coordinate(y, args.height, args.rules)};
}

/// A vector of an item's points, and the places of their corners in a plane.
template <class T, int corners>
struct Points {
  using Place = hwy::MakeSigned<T>;
  using PlaceTag = hn::RebindToSigned<typename Pack<T>::Tag>;
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  HWY_INLINE Points(const GridArgs<T>& args, std::int64_t item, std::int64_t first)
      : count(std::min(lanes, args.points - first)),
        point(locate(args, item * args.points + first, count)) {
    const PlaceTag place_tag;
    for (int corner = 0; corner < corners; ++corner) {
      is_inside[corner] = point.is_inside(corner, args.height, args.width);
      const Pack<T> row = select(is_inside[corner], point.row(corner), 0);
      const Pack<T> column = select(is_inside[corner], point.column(corner), 0);
      if constexpr (std::same_as<T, double>) {  // not every target multiplies 64-bit integers
        hn::StoreU(hn::ConvertTo(place_tag, (row * args.width + column).raw), place_tag,
                   places[corner]);
      } else {
        const auto start = hn::Mul(hn::ConvertTo(place_tag, row.raw),
                                   hn::Set(place_tag, static_cast<Place>(args.width)));
        hn::StoreU(hn::Add(start, hn::ConvertTo(place_tag, column.raw)), place_tag, places[corner]);
      }
    }
  }

  HWY_INLINE void read(const T* plane, Pack<T>* pixels) const {
    for (int corner = 0; corner < corners; ++corner) {
      const auto own = hn::LoadU(PlaceTag(), places[corner]);
      pixels[corner] =
          select(is_inside[corner], hn::GatherIndex(typename Pack<T>::Tag(), plane, own), 0);
    }
  }

  HWY_INLINE void add_to(T* plane, Pack<T> gradient) const {
    T shares[corners][lanes];
    for (int corner = 0; corner < corners; ++corner) {
      const Pack<T> share = corners == 1 ? gradient : gradient * point.weight(corner);
      store(select(is_inside[corner], share, 0), shares[corner]);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      for (int corner = 0; corner < corners; ++corner)
        plane[places[corner][i]] += shares[corner][i];
    }
  }

  std::int64_t count;
  GridPoint<Pack<T>> point;
  Mask<T> is_inside[corners];
  Place places[corners][lanes];  ///< 0 where outside
};

/// Writes the result, or the grid's gradient.
template <class T, int corners>
void read_points(const GridArgs<T>& args, std::int64_t item, std::int64_t first) {
  const Points<T, corners> some(args, item, first);
  const GridPoint<Pack<T>>& point = some.point;
  Pack<T> by_x, by_y;
  for (std::int64_t plane = item * args.channels; plane < (item + 1) * args.channels; ++plane) {
    const Cursor at{first, plane * args.points + first, some.count};
    Pack<T> pixels[4];
    some.read(args.input + plane * args.height * args.width, pixels);
    if (args.out != nullptr) {
      at.put(corners == 1 ? pixels[0] : point.value(pixels), args.out);
    } else {
      by_x = by_x + at(args.upstream) * point.rise_in_x(pixels);
      by_y = by_y + at(args.upstream) * point.rise_in_y(pixels);
    }
  }
  if (args.grid_gradient == nullptr) return;
  T pairs[2 * Pack<T>::lanes];
  hn::StoreInterleaved2((by_x * point.x.slope).raw, (by_y * point.y.slope).raw,
                        typename Pack<T>::Tag(), pairs);
  std::copy_n(pairs, 2 * some.count, args.grid_gradient + 2 * (item * args.points + first));
}

/// Writes the gradient of some planes of one item.
template <class T, int corners>
void spread_points(const GridArgs<T>& args, std::int64_t begin, std::int64_t end) {
  const std::int64_t size = args.height * args.width;
  std::fill(args.input_gradient + begin * size, args.input_gradient + end * size, 0);
  for (std::int64_t first = 0; first < args.points; first += Pack<T>::lanes) {
    const Points<T, corners> some(args, begin / args.channels, first);
    for (std::int64_t plane = begin; plane < end; ++plane) {
      some.add_to(args.input_gradient + plane * size,
                  load(args.upstream + plane * args.points + first, some.count));
    }
  }
}

template <class T, int corners>
void sample_corners(const GridArgs<T>& args) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  if (args.out != nullptr || args.grid_gradient != nullptr) {
    const std::int64_t vectors = ceil_div(args.points, lanes);
    parallel_for(args.batch * vectors, ceil_div(grain, (args.channels + 1) * lanes),
                 [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                   for (std::int64_t i = begin; i < end; ++i)
                     read_points<T, corners>(args, i / vectors, i % vectors * lanes);
                 });
  }
  if (args.input_gradient == nullptr) return;
  constexpr std::int64_t together = 8;  // channels, for which the points are located once
  const std::int64_t groups = ceil_div(args.channels, together);
  parallel_for(args.batch * groups, ceil_div(grain, args.points + args.height * args.width),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 for (std::int64_t i = begin; i < end; ++i) {
                   const std::int64_t first = i / groups * args.channels + i % groups * together;
                   const std::int64_t last = (i / groups + 1) * args.channels;
                   spread_points<T, corners>(args, first, std::min(first + together, last));
                 }
               });
}

template <class T>
void sample(const GridSampling& plan) {
  (plan.rules.is_nearest ? sample_corners<T, 1> : sample_corners<T, 4>)(GridArgs<T>(plan));
}

void sampling_kernel(const GridSampling& plan) {
  (plan.input.dtype() == DType::float64 ? sample<double> : sample<float>)(plan);
}

/// Blends one plane [length, inner].
template <class T>
void blend_plane(BlendArgs<T> args, const T* x, T* y) {
  const std::int64_t results = args.out_length;
  if (args.inner == 1) {
    for (std::int64_t j = 0; j < results; ++j) y[j] = x[args.sources[j]] * args.weights[j];
    for (std::int64_t tap = results; tap < args.taps * results; tap += results) {
      for (std::int64_t j = 0; j < results; ++j)
        y[j] += x[args.sources[tap + j]] * args.weights[tap + j];
    }
    return;
  }
  for (std::int64_t j = 0; j < results; ++j) {
    RowWalk<T>{args.inner}.each([&](Cursor at) EMBER_INLINED {
      Pack<T> sum = at(x + args.sources[j] * args.inner) * args.weights[j];
      for (std::int64_t tap = j + results; tap < args.taps * results; tap += results)
        sum = sum + at(x + args.sources[tap] * args.inner) * args.weights[tap];
      at.put(sum, y + j * args.inner);
    });
  }
}

template <class T>
void blend_plane_transposed(BlendArgs<T> args, const T* x, T* y) {
  const std::int64_t results = args.input_length;
  std::fill_n(y, args.out_length * args.inner, 0);
  // A vector's store would hold up the load of the next row, if the two overlapped.
  const std::int64_t whole = args.inner - args.inner % Pack<T>::lanes;
  for (std::int64_t tap = 0; tap < args.taps; ++tap) {
    const std::int64_t* const sources = args.sources + tap * results;
    const T* const weights = args.weights + tap * results;
    for (std::int64_t j = 0; whole > 0 && j < results; ++j) {
      T* const row = y + sources[j] * args.inner;
      RowWalk<T>{whole}.each([&](Cursor at) EMBER_INLINED {
        at.put(at(row) + at(x + j * args.inner) * weights[j], row);
      });
    }
    for (std::int64_t i = whole; i < args.inner; ++i) {
      for (std::int64_t j = 0; j < results; ++j)
        y[sources[j] * args.inner + i] += x[j * args.inner + i] * weights[j];
    }
  }
}

template <class T>
void blend_planes(const Blend& plan, const Tensor& input, const Tensor& out) {
  const BlendArgs<T> args(plan, input, out);
  const auto one = plan.transposed ? blend_plane_transposed<T> : blend_plane<T>;
  const std::int64_t from = args.input_length * args.inner;
  const std::int64_t to = args.out_length * args.inner;
  parallel_for(args.outer, ceil_div(grain, std::max(from, to)),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i)
                   one(args, args.input + i * from, args.out + i * to);
               });
}

void blend_kernel(const Blend& plan, const Tensor& input, const Tensor& out) {
  (out.dtype() == DType::float64 ? blend_planes<double> : blend_planes<float>)(plan, input, out);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::sample_grid(const GridSampling& plan) { EMBER_FOR_TARGET(sampling_kernel)(plan); }

void CpuBackend::blend(const Blend& plan, const Tensor& input, const Tensor& out) {
  if (out.numel() > 0) EMBER_FOR_TARGET(blend_kernel)(plan, input, out);
}

}  // namespace ember::detail::cpu
#endif
