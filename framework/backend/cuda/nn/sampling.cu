// grid_sample, with a thread for each point, and the blends of interpolate, with one for each
// element of the result.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/rows/search.cuh"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/plans/sampling.hpp"

namespace ember::detail::cuda {
namespace {

#define EMBER_FORMULA __device__
#include "framework/backend/formulas/grid-inl.hpp"
#undef EMBER_FORMULA

/// Point i of the whole batch.
template <class T>
__device__ GridPoint<T> grid_point(const GridArgs<T>& args, std::int64_t i) {
  return {grid_coordinate(args.grid[2 * i], args.width, args.rules),
          grid_coordinate(args.grid[2 * i + 1], args.height, args.rules)};
}

/// A corner's place in a plane, or -1.
template <class T>
__device__ std::int64_t corner_place(const GridArgs<T>& args, const GridPoint<T>& point,
                                     int corner) {
  if (corner >= args.rules.corners() || !point.is_inside(corner, args.height, args.width))
    return -1;
  return static_cast<std::int64_t>(point.row(corner)) * args.width +
         static_cast<std::int64_t>(point.column(corner));
}

/// Writes the result, or the grid's gradient.
template <class T>
__global__ void read_points_kernel(GridArgs<T> args) {
  for (std::int64_t i = thread_index(); i < args.batch * args.points; i += thread_count()) {
    const std::int64_t item = i / args.points;
    const GridPoint<T> point = grid_point(args, i);
    std::int64_t places[4];
    for (int corner = 0; corner < 4; ++corner) places[corner] = corner_place(args, point, corner);
    T by_x = 0;
    T by_y = 0;
    for (std::int64_t plane = item * args.channels; plane < (item + 1) * args.channels; ++plane) {
      const T* const x = args.input + plane * args.height * args.width;
      const std::int64_t at = i + (plane - item) * args.points;
      T pixels[4];
      for (int corner = 0; corner < 4; ++corner)
        pixels[corner] = places[corner] < 0 ? 0 : x[places[corner]];
      if (args.out != nullptr) {
        args.out[at] = args.rules.is_nearest ? pixels[0] : point.value(pixels);
      } else {
        by_x += args.upstream[at] * point.rise_in_x(pixels);
        by_y += args.upstream[at] * point.rise_in_y(pixels);
      }
    }
    if (args.grid_gradient == nullptr) continue;
    args.grid_gradient[2 * i] = by_x * point.x.slope;
    args.grid_gradient[2 * i + 1] = by_y * point.y.slope;
  }
}

/// Lists each point's corners by their pixels in the whole batch. One past the last means none.
template <class T>
__global__ void list_corners_kernel(GridArgs<T> args, std::int64_t* ids, T* weights) {
  const int corners = args.rules.corners();
  const std::int64_t size = args.height * args.width;
  for (std::int64_t i = thread_index(); i < args.batch * args.points; i += thread_count()) {
    const GridPoint<T> point = grid_point(args, i);
    for (int corner = 0; corner < corners; ++corner) {
      const std::int64_t place = corner_place(args, point, corner);
      ids[i * corners + corner] = place < 0 ? args.batch * size : i / args.points * size + place;
      weights[i * corners + corner] = args.rules.is_nearest ? 1 : point.weight(corner);
    }
  }
}

/// The images are a table with a row of channels for each pixel, and a point is a weighted bag of
/// its corners. The gradient of bags needs no atomics.
template <class T>
void spread_points(Backend& backend, Queue& queue, const GridSampling& plan) {
  const GridArgs<T> args(plan);
  const Device device = plan.input.device();
  const std::int64_t points = args.batch * args.points;
  const std::int64_t pixels = args.batch * args.height * args.width;
  const Tensor ids = Tensor::empty({points * args.rules.corners()}, DType::int64, device);
  const Tensor weights = ids.empty_like(dtype_of<T>);
  const Tensor offsets = Tensor::empty({points}, DType::int64, device);
  launch(queue, list_corners_kernel<T>, grid_for(points), args, ids.data<std::int64_t>(),
         weights.data<T>());
  backend.arange(0, args.rules.corners(), offsets);
  const Tensor table = filled({pixels, args.channels}, 0, dtype_of<T>, device);
  const Tensor upstream = reshaped(plan.upstream.transpose(1, 2), {points, args.channels});
  backend.add_by_id({.rows = pixels,
                     .ids = ids,
                     .skip = pixels,
                     .upstream = upstream,
                     .offsets = offsets,
                     .weights = weights},
                    table);
  const std::int64_t size = args.height * args.width;
  backend.copy(reshaped(table, {args.batch, size, args.channels}).transpose(1, 2),
               reshaped(plan.input_gradient, {args.batch, args.channels, size}));
}

template <class T>
void sample_grid_of(Backend& backend, Queue& queue, const GridSampling& plan) {
  const GridArgs<T> args(plan);
  if (args.out != nullptr || args.grid_gradient != nullptr)
    launch(queue, read_points_kernel<T>, grid_for(args.batch * args.points), args);
  if (args.input_gradient != nullptr) spread_points<T>(backend, queue, plan);
}

template <class T>
__global__ void blend_kernel(BlendArgs<T> args, bool transposed) {
  const std::int64_t results = transposed ? args.input_length : args.out_length;
  const std::int64_t count = args.outer * args.out_length * args.inner;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const std::int64_t line = i / args.inner;
    const std::int64_t own = line % args.out_length;
    const T* const x =
        args.input + line / args.out_length * args.input_length * args.inner + i % args.inner;
    T sum = transposed ? T(0) : -T(0);  // adding to -0 keeps the sign of a zero
    for (std::int64_t tap = 0; tap < args.taps; ++tap) {
      const std::int64_t* const sources = args.sources + tap * results;
      const T* const weights = args.weights + tap * results;
      if (!transposed) {
        sum += x[sources[own] * args.inner] * weights[own];
        continue;
      }
      for (auto j = count_less(sources, results, own); j < results && sources[j] == own; ++j)
        sum += x[j * args.inner] * weights[j];
    }
    args.out[i] = sum;
  }
}

template <class T>
void blend_of(Queue& queue, const Blend& plan, const Tensor& input, const Tensor& out) {
  launch(queue, blend_kernel<T>, grid_for(out.numel()), BlendArgs<T>(plan, input, out),
         plan.transposed);
}

}  // namespace

void CudaBackend::sample_grid(const GridSampling& plan) {
  if (plan.input.dtype() == DType::float64) return sample_grid_of<double>(*this, queue_, plan);
  sample_grid_of<float>(*this, queue_, plan);
}

void CudaBackend::blend(const Blend& plan, const Tensor& input, const Tensor& out) {
  if (out.dtype() == DType::float64) return blend_of<double>(queue_, plan, input, out);
  blend_of<float>(queue_, plan, input, out);
}

}  // namespace ember::detail::cuda
