#include "framework/backend/cpu/conv/winograd_kernels.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/gemm/microkernels-inl.hpp"
#include "framework/backend/cpu/reduce/lines-inl.hpp"
#include "framework/backend/cpu/vector/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T, std::size_t N>
using Line = std::array<Pack<T>, N>;

// The transforms along one axis. Each of the last two is the transpose of one before it.

// clang-format off
struct FromInput {
  static constexpr int from = 4, to = 4;
  template <class T> static HWY_INLINE Line<T, 4> of(Line<T, 4> x) { return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; }
};
struct FromKernel {
  static constexpr int from = 3, to = 4;
  template <class T> static HWY_INLINE Line<T, 4> of(Line<T, 3> x) { return {x[0], (x[0] + x[2] + x[1]) * 0.5, (x[0] + x[2] - x[1]) * 0.5, x[2]}; }
};
struct ToOutput {
  static constexpr int from = 4, to = 2;
  template <class T> static HWY_INLINE Line<T, 2> of(Line<T, 4> x) { return {x[0] + x[1] + x[2], x[1] - x[2] - x[3]}; }
};
struct FromOutput {
  static constexpr int from = 2, to = 4;
  template <class T> static HWY_INLINE Line<T, 4> of(Line<T, 2> x) { return {x[0], x[0] + x[1], x[0] - x[1], -x[1]}; }
};
struct ToKernel {
  static constexpr int from = 4, to = 3;
  template <class T> static HWY_INLINE Line<T, 3> of(Line<T, 4> x) { return {x[0] + (x[1] + x[2]) * 0.5, (x[1] - x[2]) * 0.5, (x[1] + x[2]) * 0.5 + x[3]}; }
};
// clang-format on

/// Transforms the square of `read(row, column)` along both axes, for `write(row, column, result)`.
template <class Transform, class T, class Read, class Write>
HWY_INLINE void transform(const Read& read, const Write& write) {
  Line<T, Transform::from> columns[Transform::to] = {};
#pragma GCC unroll 4
  for (int i = 0; i < Transform::from; ++i) {
    Line<T, Transform::from> row = {};
#pragma GCC unroll 4
    for (int j = 0; j < Transform::from; ++j) row[j] = read(i, j);
    const Line<T, Transform::to> result = Transform::of(row);
#pragma GCC unroll 4
    for (int j = 0; j < Transform::to; ++j) columns[j][i] = result[j];
  }
#pragma GCC unroll 4
  for (int j = 0; j < Transform::to; ++j) {
    const Line<T, Transform::to> result = Transform::of(columns[j]);
#pragma GCC unroll 4
    for (int i = 0; i < Transform::to; ++i) write(i, j, result[i]);
  }
}

template <class T>
struct PointsAt {
  T* first;

  HWY_INLINE auto operator()(int i, int j) const {
    return load(first + (4 * i + j) * point_stride);
  }
  template <class P>
  HWY_INLINE void operator()(int i, int j, P value) const {
    store(value, first + (4 * i + j) * point_stride);
  }
};

/// A rectangle of up to one vector of planes, with a vector for each of its places.
template <class T>
struct Stage {
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  template <class S>
  HWY_INLINE void read(const S* from, std::int64_t planes) {
    for (std::int64_t run = 0; run < runs(); ++run)
      transpose<true>(from + run * row_stride, plane_stride, at(run, 0), lanes, planes, length());
  }
  template <class S>
  HWY_INLINE void write(S* to, std::int64_t planes) {
    for (std::int64_t run = 0; run < runs(); ++run)
      transpose(at(run, 0), lanes, to + run * row_stride, plane_stride, length(), planes);
  }
  HWY_INLINE T* at(std::int64_t y, std::int64_t x) { return vectors + (y * columns + x) * lanes; }
  [[nodiscard]] HWY_INLINE bool holds(std::int64_t y, std::int64_t x) const {
    return y >= 0 && y < rows && x >= 0 && x < columns;
  }

  // Rows that follow one another are one run.
  [[nodiscard]] std::int64_t runs() const { return columns == row_stride ? 1 : rows; }
  [[nodiscard]] std::int64_t length() const {
    return columns == row_stride ? rows * columns : columns;
  }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t plane_stride;
  T* vectors;
};

/// A row of tiles covers the most places.
constexpr std::int64_t patch_places = 4 * (2 * box_tiles + 2);
/// The rows of a panel of kernels that are staged together.
constexpr std::int64_t staged_kernels = 16;

template <class Transform, class S, class T = Widened<S>>
void from_images(const TilePatch& shared, const S* images, T* points) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const TilePatch patch = shared;  // a local, which stores cannot alias
  alignas(64) T room[patch_places * lanes];
  Stage<T> stage{patch.rows, patch.columns, patch.row_stride, patch.channel_stride, room};
  for (std::int64_t c = 0; c < patch.channels; c += lanes) {
    stage.read(images + c * patch.channel_stride, std::min(lanes, patch.channels - c));
    T* to = points + c;
    for (std::int64_t y = patch.top; y < patch.top + 2 * patch.down; y += 2) {
      for (std::int64_t x = patch.left; x < patch.left + 2 * patch.across; x += 2) {
        const auto read = [&](int i, int j) EMBER_INLINED {
          return stage.holds(y + i, x + j) ? load(stage.at(y + i, x + j)) : Pack<T>();
        };
        transform<Transform, T>(read, PointsAt<T>{to});
        to += panel_channels;
      }
    }
  }
}

template <class S, class T = Widened<S>>
bool to_output(const TilePatch& shared, const T* points, const T* bias, S* output) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const TilePatch patch = shared;
  alignas(64) T room[patch_places * lanes];
  Stage<T> stage{patch.rows, patch.columns, patch.row_stride, patch.channel_stride, room};
  Pack<T> nan_check;  // zero until it meets a number that is not finite
  for (std::int64_t c = 0; c < patch.channels; c += lanes) {
    const Pack<T> offset = bias == nullptr ? Pack<T>() : load(bias + c, patch.channels - c);
    const T* from = points + c;
    for (std::int64_t y = 0; y < patch.rows; y += 2) {
      for (std::int64_t x = 0; x < patch.columns; x += 2, from += panel_channels) {
        transform<ToOutput, T>(PointsAt<const T>{from},
                               [&](int i, int j, Pack<T> sum) EMBER_INLINED {
                                 if (!stage.holds(y + i, x + j)) return;
                                 nan_check = mul_add(sum, 0, nan_check);
                                 store(sum + offset, stage.at(y + i, x + j));
                               });
      }
    }
    stage.write(output + c * patch.channel_stride, std::min(lanes, patch.channels - c));
  }
  return !any(isnan(nan_check));
}

template <class S, class T = Widened<S>>
void from_kernels(const KernelPanel& shared, const S* kernels, T* points) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const KernelPanel panel = shared;
  const std::int64_t first = panel.flipped ? 8 * lanes : 0, step = panel.flipped ? -lanes : lanes;
  alignas(64) T room[staged_kernels * 9 * lanes];
  for (std::int64_t c = 0; c < panel.channels; c += staged_kernels) {
    Stage<T> stage{std::min(staged_kernels, panel.channels - c), 9, panel.channel_stride,
                   panel.filter_stride, room};
    for (std::int64_t f = 0; f < panel.filters; f += lanes) {
      stage.read(kernels + c * panel.channel_stride + f * panel.filter_stride,
                 std::min(lanes, panel.filters - f));
      for (std::int64_t row = 0; row < stage.rows; ++row) {
        const T* const taps = stage.at(row, 0) + first;
        transform<FromKernel, T>([&](int i, int j)
                                     EMBER_INLINED { return load(taps + (3 * i + j) * step); },
                                 PointsAt<T>{points + (c + row) * panel_channels + f});
      }
    }
  }
}

template <class T>
bool to_kernels(const KernelPanel& shared, const T* points, T* kernels) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const KernelPanel panel = shared;
  alignas(64) T room[staged_kernels * 9 * lanes];
  Pack<T> nan_checks[3];
  for (std::int64_t f = 0; f < panel.filters; f += lanes) {
    for (std::int64_t c = 0; c < panel.channels; c += staged_kernels) {
      Stage<T> stage{std::min(staged_kernels, panel.channels - c), 9, panel.channel_stride,
                     panel.filter_stride, room};
      for (std::int64_t row = 0; row < stage.rows; ++row) {
        transform<ToKernel, T>(PointsAt<const T>{points + (c + row) * panel_channels + f},
                               [&](int i, int j, Pack<T> sum) EMBER_INLINED {
                                 nan_checks[i] = mul_add(sum, 0, nan_checks[i]);
                                 store(sum, stage.at(row, 3 * i + j));
                               });
      }
      stage.write(kernels + c * panel.channel_stride + f * panel.filter_stride,
                  std::min(lanes, panel.filters - f));
    }
  }
  return !any(isnan(nan_checks[0] + nan_checks[1] + nan_checks[2]));
}

template <class T>
void multiply(const Product<T>& first, Lookahead& next) {
  Product<T> product = first;
  product.n = ceil_div(first.n, Pack<T>::lanes) * Pack<T>::lanes;
  next.divide(winograd_points * ceil_div(first.m, mr) * ceil_div(first.n, nr<T>));
  for (std::int64_t at = 0; at < points_size; at += point_stride) {
    product.a.data = first.a.data + at;
    product.b.data = first.b.data + at;
    product.c.data = first.c.data + at;
    if (first.addend.data != nullptr) product.addend.data = product.c.data;
    for (std::int64_t j = 0; j < product.n; j += nr<T>) {
      for (std::int64_t i = 0, rows = 0; i < product.m; i += rows) {
        rows = sliver_height(product.m - i);
        multiply_tile(product.tile(i, j, rows, nr<T>), next.take_share());
      }
    }
  }
}

template <class S, class T = Widened<S>>
WinogradKernels<S> kernels() {
  return {multiply<T>,  from_images<FromInput, S>,  from_kernels<S>,
          to_output<S>, from_images<FromOutput, S>, to_kernels<T>};
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class S>
WinogradKernels<S> winograd_kernels() {
  return EMBER_FOR_TARGET(kernels<S>)();
}

template WinogradKernels<Float16> winograd_kernels();
template WinogradKernels<BFloat16> winograd_kernels();
template WinogradKernels<float> winograd_kernels();
template WinogradKernels<double> winograd_kernels();

}  // namespace ember::detail::cpu
#endif
