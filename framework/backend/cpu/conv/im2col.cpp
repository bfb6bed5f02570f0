// Convolution as im2col and GEMM. Unfolded, the input of a group is a matrix with a row for each
// tap of each channel, and a column for each window of each image. Only tiles of it ever exist.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/partition.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"
#include "framework/backend/cpu/gemm/gemm.hpp"

namespace ember::detail::cpu {
namespace {

template <class S>
constexpr std::int64_t tile_rows = sizeof(S) == 2 ? 512 : 256;
constexpr std::int64_t tile_filters = 256;
constexpr std::int64_t tile_columns = 192;
/// An odd number of cache lines, so that the rows of a tile fall into different cache sets.
template <class S>
constexpr std::int64_t pitch_of = tile_columns + (sizeof(S) == 2 ? 32 : 16);

IndexRange columns_of_tile(std::int64_t tile, IndexRange all) {
  const std::int64_t begin = all.begin + tile * tile_columns;
  return {begin, std::min(begin + tile_columns, all.end)};
}

/// Where the input's planes lie, from one image and one channel of a group on.
template <class T>
struct Planes {
  T* data;
  std::int64_t image_stride;
  std::int64_t first_image = 0;
  std::int64_t first_channel = 0;
};

/// One group's planes in the input itself.
template <class T>
Planes<T> planes_of(const Convolution& plan, T* input, std::int64_t group) {
  const std::int64_t size = plan.channels * plan.inputs();
  return {input + group * size, plan.groups * size};
}

/// Some columns of one group's matrices, with im2col and col2im between them and the tensors.
template <class S>
class Columns {
  using T = Widened<S>;
  static constexpr std::int64_t pitch = pitch_of<S>;

 public:
  Columns(const Convolution& plan, std::int64_t group, IndexRange range)
      : plan_(plan), group_(group), range_(range) {
    const auto& [depth, height, width] = plan.axes;
    for (std::int64_t at = range.begin; at < range.end; at += lines_.back().windows.size()) {
      const std::int64_t line = at / width.output;
      const std::int64_t x = at % width.output;
      lines_.push_back({.image = line / height.output / depth.output,
                        .z = line / height.output % depth.output,
                        .y = line % height.output,
                        .windows = {x, std::min(width.output, x + range.end - at)},
                        .column = at - range.begin});
    }
  }

  [[nodiscard]] std::int64_t count() const { return range_.size(); }

  /// `like_last` says that the tile holds these columns, for rows with the same taps. Its padding
  /// is then in place already.
  void unfold(const S* input, IndexRange rows, S* tile, bool like_last = false) const {
    const bool padded = std::ranges::any_of(plan_.axes, [](const WindowAxis& axis) {
      return axis.padding > 0 || axis.padding_after > 0;
    });
    if (padded && !like_last) std::fill_n(tile, rows.size() * pitch, S{});
    for_each_input_run(planes_of(plan_, input, group_), rows, tile, kernels_.copy);
  }

  /// col2im: the transpose of `unfold`, which adds to the input.
  void fold(const T* tile, IndexRange rows, Planes<T> input) const {
    // Planes that lie a multiple of 4 KiB apart share the sets of L1, which have room for eight.
    const std::int64_t period = 4096 / std::gcd(plan_.inputs() * std::int64_t{sizeof(T)}, 4096);
    const std::int64_t most = 8 * period * plan_.taps();
    for (std::int64_t first = rows.begin; first < rows.end; first += most) {
      for_each_input_run(input, {first, std::min(first + most, rows.end)},
                         tile + (first - rows.begin) * pitch,
                         [this](Matrix<T> to, Matrix<const T> from, std::int64_t count,
                                std::int64_t length) { kernels_.add(from, to, count, length); });
    }
  }

  /// Where these columns lie in one image, the matrix [channels, columns] of a tensor that has an
  /// element for each window. Otherwise null.
  template <class Element>
  [[nodiscard]] Matrix<Element> in_place(Element* tensor, std::int64_t channels) const {
    const std::int64_t image = lines_.front().image;
    if (lines_.back().image != image) return {};
    const std::int64_t size = plan_.outputs();
    return {tensor + (image * plan_.groups + group_) * channels * size + range_.begin % size, size};
  }

  void read_output(const S* output, IndexRange filters, S* tile) const {
    for_each_output_run(plan_, group_ * plan_.filters + filters.begin, range_,
                        [&](std::int64_t element, std::int64_t column, std::int64_t length) {
                          kernels_.copy({output + element, plan_.outputs()}, {tile + column, pitch},
                                        filters.size(), length);
                        });
  }

  void write_output(const T* tile, IndexRange filters, S* output) const {
    for_each_output_run(plan_, group_ * plan_.filters + filters.begin, range_,
                        [&](std::int64_t element, std::int64_t column, std::int64_t length) {
                          kernels_.narrow({tile + column, pitch},
                                          {output + element, plan_.outputs()}, filters.size(),
                                          length);
                        });
  }

 private:
  /// Neighbouring windows along the last axis.
  struct Line {
    std::int64_t image;
    std::int64_t z;
    std::int64_t y;
    IndexRange windows;
    std::int64_t column;
  };

  /// Calls `visit(elements, cells, channels, length)` for the runs of cells that show the input,
  /// not its padding.
  template <class Element, class Cell, class Visit>
  void for_each_input_run(Planes<Element> input, IndexRange rows, Cell* tile,
                          const Visit& visit) const {
    const auto& [depth, height, width] = plan_.axes;
    const std::int64_t taps = plan_.taps();
    const std::int64_t inputs = plan_.inputs();
    // Rows that lie `taps` apart show the same places of successive channels.
    for (std::int64_t first = rows.begin; first < std::min(rows.end, rows.begin + taps); ++first) {
      const std::int64_t tap_x = first % width.kernel;
      const std::int64_t tap_y = first / width.kernel % height.kernel;
      const std::int64_t tap_z = first / width.kernel / height.kernel % depth.kernel;
      const std::int64_t channel = first / taps - input.first_channel;
      const std::int64_t channels = ceil_div(rows.end - first, taps);
      const IndexRange inside = width.windows_inside(tap_x);
      for (const Line& line : lines_) {
        const std::int64_t z = depth.position(line.z, tap_z);
        const std::int64_t y = height.position(line.y, tap_y);
        const std::int64_t begin = std::max(inside.begin, line.windows.begin);
        const std::int64_t length = std::min(inside.end, line.windows.end) - begin;
        if (length <= 0 || z < 0 || z >= depth.input || y < 0 || y >= height.input) continue;
        const std::int64_t element = (line.image - input.first_image) * input.image_stride +
                                     channel * inputs + (z * height.input + y) * width.input +
                                     width.position(begin, tap_x);
        const std::int64_t column = line.column + begin - line.windows.begin;
        visit(Matrix<Element>{input.data + element, inputs, width.stride},
              Matrix<Cell>{tile + (first - rows.begin) * pitch + column, taps * pitch}, channels,
              length);
      }
    }
  }

  const Convolution& plan_;
  std::int64_t group_;
  IndexRange range_;
  std::vector<Line> lines_;
  CopyKernels<S> kernels_ = copy_kernels<S>();
};

/// One group's weight, [filters, rows].
template <class T>
Matrix<T> matrix_of(const Convolution& plan, T* weight, std::int64_t group) {
  const std::int64_t rows = plan.channels * plan.taps();
  return {weight + group * plan.filters * rows, rows};
}

/// Adds to some channels of one group what some columns of the output give them.
template <class S, class T>
void add_to_input(const Convolution& plan, std::int64_t group, IndexRange channels,
                  IndexRange windows, const S* output, const S* weight, Planes<T> input) {
  constexpr std::int64_t pitch = pitch_of<S>;
  const Partition rows({channels.begin * plan.taps(), channels.end * plan.taps()}, tile_rows<S>);
  const Partition filters({0, plan.filters}, tile_filters);
  const Scratch<T> unfolded(rows.size * pitch);
  const Scratch<S> outputs(filters.size * pitch);
  const Matrix<T> tile{unfolded.data(), pitch};
  const Matrix<const S> transposed = matrix_of(plan, weight, group).transposed();
  for (std::int64_t i = 0; i < ceil_div(windows.size(), tile_columns); ++i) {
    const Columns<S> columns(plan, group, columns_of_tile(i, windows));
    for (std::int64_t r = 0; r < rows.count; ++r) {
      for (std::int64_t f = 0; f < filters.count; ++f) {
        if (r == 0 || filters.count > 1) columns.read_output(output, filters[f], outputs.data());
        gemm<S, T>({.m = rows[r].size(),
                    .n = columns.count(),
                    .k = filters[f].size(),
                    .a = transposed.from(rows[r].begin, filters[f].begin),
                    .b = {outputs.data(), pitch},
                    .c = tile,
                    .addend = f == 0 ? Matrix<const T>() : tile.as_input()});
      }
      columns.fold(tile.data, rows[r], input);
    }
  }
}

/// Writes one tile of the output: some filters of one group, in up to `pitch_of<S>` windows.
template <class S, class T = Widened<S>>
void forward_tile(const Convolution& plan, std::int64_t group, IndexRange filters,
                  IndexRange windows, const S* input, const S* weight, const T* bias, S* output) {
  constexpr std::int64_t pitch = pitch_of<S>;
  const bool whole_channels = plan.taps() <= tile_rows<S> / 4;
  const Partition rows({0, plan.channels * plan.taps()}, tile_rows<S>,
                       whole_channels ? plan.taps() : 1);
  const Columns<S> columns(plan, group, windows);
  const Matrix<const T> offsets =
      Matrix<const T>{bias, 1, 0}.from(group * plan.filters + filters.begin, 0);
  const bool pointwise = std::ranges::all_of(plan.axes, is_pointwise);
  const Matrix<const S> source =
      pointwise ? columns.in_place(input, plan.channels) : Matrix<const S>();
  Matrix<T> target;
  if constexpr (std::same_as<S, T>)
    target = columns.in_place(output, plan.filters).from(filters.begin, 0);
  const Scratch<S> unfolded(source.data == nullptr ? rows.size * pitch : 0);
  const Scratch<T> outputs(target.data == nullptr ? filters.size() * pitch : 0);
  const Matrix<T> tile = target.data != nullptr ? target : Matrix<T>{outputs.data(), pitch};
  for (std::int64_t r = 0; r < rows.count; ++r) {
    if (source.data == nullptr)
      columns.unfold(input, rows[r], unfolded.data(), r > 0 && whole_channels);
    gemm<S, T>({.m = filters.size(),
                .n = columns.count(),
                .k = rows[r].size(),
                .a = matrix_of(plan, weight, group).from(filters.begin, rows[r].begin),
                .b = source.data != nullptr ? source.from(rows[r].begin, 0)
                                            : Matrix<const S>{unfolded.data(), pitch},
                .c = tile,
                .addend = r == 0 ? offsets : tile.as_input()});
  }
  if (target.data == nullptr) columns.write_output(tile.data, filters, output);
}

}  // namespace

template <class S>
void forward_im2col(const Convolution& plan, const S* input, const S* weight,
                    const Widened<S>* bias, S* output, const BoundEpilogue& epilogue) {
  constexpr std::int64_t pitch = pitch_of<S>;
  const std::int64_t windows = plan.batch * plan.outputs();
  // The spare columns of a tile save a second one for 14 x 14 windows.
  const Partition tiles =
      windows <= pitch ? Partition({0, windows}, pitch) : Partition({0, windows}, tile_columns, 64);
  const std::int64_t tasks = tiles.count * plan.groups;
  const Partition filters(
      {0, plan.filters},
      std::clamp<std::int64_t>(plan.filters / ceil_div(4, tasks) + 5, 24, tile_filters), 6);
  parallel_pieces(plan, tasks * filters.count, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t group = task / filters.count / tiles.count;
      const IndexRange some = filters[task % filters.count];
      const IndexRange tile = tiles[task / filters.count % tiles.count];
      forward_tile(plan, group, some, tile, input, weight, bias, output);
      finish_windows(plan, group, some, tile, output, epilogue);
    }
  });
}

template <class S>
void backward_data_im2col(const Convolution& plan, const S* output, const S* weight,
                          const Widened<S>* bias, S* input, const BoundEpilogue& epilogue) {
  using T = Widened<S>;
  // Windows overlap, so a task owns whole channels of whole images.
  const Partition images({0, plan.batch}, ceil_div(2 * tile_columns, plan.outputs()));
  const std::int64_t share = plan.channels * plan.taps() * images.count * plan.groups / 8;
  const std::int64_t rows = std::clamp(share, tile_rows<S> / 4, tile_rows<S>);
  const Partition channels({0, plan.channels}, std::max<std::int64_t>(1, rows / plan.taps()));
  const std::int64_t count = plan.groups * images.count * channels.count;
  parallel_pieces(plan, count, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<T> spare(std::same_as<S, T> ? 0 : images.size * channels.size * plan.inputs());
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t group = task / channels.count / images.count;
      const IndexRange batch = images[task / channels.count % images.count];
      const IndexRange some = channels[task % channels.count];
      const Planes<S> all = planes_of(plan, input, group);
      const Matrix<S> result{all.data + batch.begin * all.image_stride + some.begin * plan.inputs(),
                             all.image_stride};
      const std::int64_t size = some.size() * plan.inputs();
      Matrix<T> sums{spare.data(), size};
      if constexpr (std::same_as<S, T>) sums = result;
      for (std::int64_t image = 0; image < batch.size(); ++image) {
        if (bias == nullptr) std::fill_n(&sums(image, 0), size, T{});
        for (std::int64_t c = 0; bias != nullptr && c < some.size(); ++c) {
          std::fill_n(&sums(image, c * plan.inputs()), plan.inputs(),
                      bias[group * plan.channels + some.begin + c]);
        }
      }
      add_to_input(plan, group, some, {batch.begin * plan.outputs(), batch.end * plan.outputs()},
                   output, weight, Planes<T>{sums.data, sums.row_stride, batch.begin, some.begin});
      if constexpr (!std::same_as<S, T>)
        copy_kernels<S>().narrow(sums.as_input(), result, batch.size(), size);
      epilogue(result.data, size, batch.size(), result.row_stride);
    }
  });
}

template <class S>
void backward_weight_im2col(const Convolution& plan, const S* input, const S* output,
                            Widened<S>* weight) {
  using T = Widened<S>;
  constexpr std::int64_t pitch = pitch_of<S>;
  const IndexRange windows{0, plan.batch * plan.outputs()};
  const Partition rows({0, plan.channels * plan.taps()}, tile_rows<S>);
  const Partition filters({0, plan.filters}, tile_filters);
  const SplitReduction sum{.terms = ceil_div(windows.size(), tile_columns),
                           .blocks = plan.groups * filters.count * rows.count,
                           .size = plan.weight_shape().numel()};
  split_reduce(plan, sum, weight, [&](std::int64_t block, IndexRange tiles, T* total) {
    const std::int64_t group = block / rows.count / filters.count;
    const IndexRange some = filters[block / rows.count % filters.count];
    const IndexRange taps = rows[block % rows.count];
    const Scratch<S> unfolded(taps.size() * pitch);
    const Scratch<S> outputs(some.size() * pitch);
    const Matrix<T> part = matrix_of(plan, total, group).from(some.begin, taps.begin);
    for (std::int64_t i = tiles.begin; i < tiles.end; ++i) {
      const Columns<S> columns(plan, group, columns_of_tile(i, windows));
      columns.unfold(input, taps, unfolded.data());
      columns.read_output(output, some, outputs.data());
      gemm<S, T>({.m = some.size(),
                  .n = taps.size(),
                  .k = columns.count(),
                  .a = {outputs.data(), pitch},
                  .b = {unfolded.data(), 1, pitch},
                  .c = part,
                  .addend = i == tiles.begin ? Matrix<const T>() : part.as_input()});
    }
  });
}

#define EMBER_INSTANTIATE(S)                                                                    \
  template void forward_im2col(const Convolution&, const S*, const S*, const Widened<S>*, S*,   \
                               const BoundEpilogue&);                                           \
  template void backward_data_im2col(const Convolution&, const S*, const S*, const Widened<S>*, \
                                     S*, const BoundEpilogue&);                                 \
  template void backward_weight_im2col(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
