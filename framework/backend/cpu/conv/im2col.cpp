// A convolution as matrix products. Unfolded, the input of a group is a matrix with a row for each
// tap of each channel, and a column for each window of each image. Only tiles of it ever exist.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "framework/backend/cpu/conv/direct_kernels.hpp"
#include "framework/backend/cpu/conv/routes.hpp"
#include "framework/backend/cpu/conv/sharing.hpp"
#include "framework/backend/cpu/gemm.hpp"

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t tile_rows = 256;
constexpr std::int64_t tile_filters = 256;
constexpr std::int64_t tile_columns = 192;
/// An odd number of cache lines, so that the rows of a tile do not evict one another.
constexpr std::int64_t pitch = tile_columns + 16;

/// The cuts of a range into nearly equal pieces, of whole units.
struct Cuts {
  Cuts(IndexRange range, std::int64_t most, std::int64_t unit = 1)
      : whole(range),
        size(ceil_div(range.size(), ceil_div(range.size(), most / unit * unit) * unit) * unit),
        count(ceil_div(range.size(), size)) {}

  IndexRange operator[](std::int64_t i) const {
    return {whole.begin + i * size, std::min(whole.end, whole.begin + (i + 1) * size)};
  }

  IndexRange whole;
  std::int64_t size;
  std::int64_t count;
};

IndexRange columns_of_tile(std::int64_t tile, IndexRange all) {
  const std::int64_t begin = all.begin + tile * tile_columns;
  return {begin, std::min(begin + tile_columns, all.end)};
}

/// Some columns of one group's matrices, and the way between them and the tensors.
class Columns {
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
  template <class T>
  void unfold(const T* input, IndexRange rows, T* tile, bool like_last = false) const {
    const bool padded = std::ranges::any_of(
        plan_.axes, [](const WindowAxis& axis) { return axis.padding + axis.padding_after > 0; });
    if (padded && !like_last) std::fill_n(tile, rows.size() * pitch, T{0});
    for_each_input_run(input, rows, tile, direct_kernels<T>().copy);
  }

  /// The transpose of `unfold`, which adds to the input.
  template <class T>
  void fold(const T* tile, IndexRange rows, T* input) const {
    for_each_input_run(
        input, rows, tile,
        [](Matrix<T> to, Matrix<const T> from, std::int64_t count, std::int64_t length) {
          for (std::int64_t c = 0; c < count; ++c) {
            for (std::int64_t i = 0; i < length; ++i)
              to(c, i) += from.data[c * from.row_stride + i];
          }
        });
  }

  /// Where these columns lie in one image, the matrix [channels, columns] of a tensor that has an
  /// element for each window. Otherwise null.
  template <class T>
  [[nodiscard]] Matrix<T> in_place(T* tensor, std::int64_t channels) const {
    const std::int64_t image = lines_.front().image;
    if (lines_.back().image != image) return {};
    const std::int64_t size = plan_.outputs();
    return {tensor + (image * plan_.groups + group_) * channels * size + range_.begin % size, size};
  }

  template <class T>
  void read_output(const T* output, IndexRange filters, T* tile) const {
    for_each_output_run(filters, [&](std::int64_t element, std::int64_t cell, std::int64_t length) {
      std::copy_n(output + element, length, tile + cell);
    });
  }

  template <class T>
  void write_output(const T* tile, IndexRange filters, T* output) const {
    for_each_output_run(filters, [&](std::int64_t element, std::int64_t cell, std::int64_t length) {
      std::copy_n(tile + cell, length, output + element);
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
  void for_each_input_run(Element* input, IndexRange rows, Cell* tile, const Visit& visit) const {
    const auto& [depth, height, width] = plan_.axes;
    const std::int64_t taps = plan_.taps();
    const std::int64_t inputs = plan_.inputs();
    // Rows that lie `taps` apart show the same places of successive channels.
    for (std::int64_t first = rows.begin; first < std::min(rows.end, rows.begin + taps); ++first) {
      const std::int64_t tap_x = first % width.kernel;
      const std::int64_t tap_y = first / width.kernel % height.kernel;
      const std::int64_t tap_z = first / width.kernel / height.kernel % depth.kernel;
      const std::int64_t channel = group_ * plan_.channels + first / taps;
      const std::int64_t channels = ceil_div(rows.end - first, taps);
      const IndexRange inside = width.windows_inside(tap_x);
      for (const Line& line : lines_) {
        const std::int64_t z = depth.position(line.z, tap_z);
        const std::int64_t y = height.position(line.y, tap_y);
        const std::int64_t begin = std::max(inside.begin, line.windows.begin);
        const std::int64_t length = std::min(inside.end, line.windows.end) - begin;
        if (length <= 0 || z < 0 || z >= depth.input || y < 0 || y >= height.input) continue;
        const std::int64_t element =
            (line.image * plan_.groups * plan_.channels + channel) * inputs +
            (z * height.input + y) * width.input + width.position(begin, tap_x);
        const std::int64_t column = line.column + begin - line.windows.begin;
        visit(Matrix<Element>{input + element, inputs, width.stride},
              Matrix<Cell>{tile + (first - rows.begin) * pitch + column, taps * pitch}, channels,
              length);
      }
    }
  }

  template <class Visit>
  void for_each_output_run(IndexRange filters, const Visit& visit) const {
    const std::int64_t outputs = plan_.outputs();
    for (std::int64_t at = range_.begin, length = 0; at < range_.end; at += length) {
      length = std::min(outputs - at % outputs, range_.end - at);
      const std::int64_t first =
          (at / outputs * plan_.groups + group_) * plan_.filters * outputs + at % outputs;
      for (std::int64_t filter = filters.begin; filter < filters.end; ++filter) {
        visit(first + filter * outputs, (filter - filters.begin) * pitch + at - range_.begin,
              length);
      }
    }
  }

  const Convolution& plan_;
  std::int64_t group_;
  IndexRange range_;
  std::vector<Line> lines_;
};

/// One group's weight, [filters, rows].
template <class T>
Matrix<T> matrix_of(const Convolution& plan, T* weight, std::int64_t group) {
  const std::int64_t rows = plan.channels * plan.taps();
  return {weight + group * plan.filters * rows, rows};
}

/// Adds to some channels of one group what some columns of the output give them.
template <class T>
void add_to_input(const Convolution& plan, std::int64_t group, IndexRange channels,
                  IndexRange windows, const T* output, const T* weight, T* input) {
  const Cuts rows({channels.begin * plan.taps(), channels.end * plan.taps()}, tile_rows);
  const Cuts filters({0, plan.filters}, tile_filters);
  const Scratch<T> unfolded(rows.size * pitch);
  const Scratch<T> outputs(filters.size * pitch);
  const Matrix<T> tile{unfolded.data(), pitch};
  const Matrix<const T> transposed = matrix_of(plan, weight, group).transposed();
  for (std::int64_t i = 0; i < ceil_div(windows.size(), tile_columns); ++i) {
    const Columns columns(plan, group, columns_of_tile(i, windows));
    for (std::int64_t r = 0; r < rows.count; ++r) {
      for (std::int64_t f = 0; f < filters.count; ++f) {
        if (r == 0 || filters.count > 1) columns.read_output(output, filters[f], outputs.data());
        gemm<T>({.m = rows[r].size(),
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

}  // namespace

template <class T>
void output_by_products(const Convolution& plan, const T* input, const T* weight, const T* bias,
                        T* output) {
  const std::int64_t windows = plan.batch * plan.outputs();
  // The spare columns of a tile save a second one for 14 x 14 windows.
  const Cuts tiles =
      windows <= pitch ? Cuts({0, windows}, pitch) : Cuts({0, windows}, tile_columns, 64);
  const bool whole_channels = plan.taps() <= tile_rows / 4;
  const Cuts rows({0, plan.channels * plan.taps()}, tile_rows, whole_channels ? plan.taps() : 1);
  const std::int64_t tasks = tiles.count * plan.groups;
  const Cuts filters(
      {0, plan.filters},
      std::clamp<std::int64_t>(plan.filters / ceil_div(4, tasks) + 5, 24, tile_filters), 6);
  const bool pointwise = std::ranges::all_of(plan.axes, is_pointwise);
  share(plan, tasks * filters.count, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<T> unfolded(rows.size * pitch);
    const Scratch<T> outputs(filters.size * pitch);
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t group = task / filters.count / tiles.count;
      const IndexRange some = filters[task % filters.count];
      const Columns columns(plan, group, tiles[task / filters.count % tiles.count]);
      const Matrix<const T> offsets =
          Matrix<const T>{bias, 1, 0}.from(group * plan.filters + some.begin, 0);
      const Matrix<const T> source =
          pointwise ? columns.in_place(input, plan.channels) : Matrix<const T>();
      const Matrix<T> target = columns.in_place(output, plan.filters).from(some.begin, 0);
      const Matrix<T> tile = target.data != nullptr ? target : Matrix<T>{outputs.data(), pitch};
      for (std::int64_t r = 0; r < rows.count; ++r) {
        if (source.data == nullptr)
          columns.unfold(input, rows[r], unfolded.data(), r > 0 && whole_channels);
        gemm<T>({.m = some.size(),
                 .n = columns.count(),
                 .k = rows[r].size(),
                 .a = matrix_of(plan, weight, group).from(some.begin, rows[r].begin),
                 .b = source.data != nullptr ? source.from(rows[r].begin, 0)
                                             : Matrix<const T>{unfolded.data(), pitch},
                 .c = tile,
                 .addend = r == 0 ? offsets : tile.as_input()});
      }
      if (target.data == nullptr) columns.write_output(tile.data, some, output);
    }
  });
}

template <class T>
void input_by_products(const Convolution& plan, const T* output, const T* weight, const T* bias,
                       T* input) {
  // Windows overlap, so a task owns whole channels of whole images.
  const Cuts images({0, plan.batch}, ceil_div(2 * tile_columns, plan.outputs()));
  const std::int64_t rows = images.count * plan.groups < 8 ? tile_rows / 4 : tile_rows;
  const Cuts channels({0, plan.channels}, std::max<std::int64_t>(1, rows / plan.taps()));
  const std::int64_t count = plan.groups * images.count * channels.count;
  share(plan, count, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t group = task / channels.count / images.count;
      const IndexRange batch = images[task / channels.count % images.count];
      const IndexRange some = channels[task % channels.count];
      for (std::int64_t image = batch.begin; image < batch.end; ++image) {
        for (std::int64_t c = some.begin; c < some.end; ++c) {
          std::fill_n(input + ((image * plan.groups + group) * plan.channels + c) * plan.inputs(),
                      plan.inputs(), bias == nullptr ? 0 : bias[group * plan.channels + c]);
        }
      }
      add_to_input(plan, group, some, {batch.begin * plan.outputs(), batch.end * plan.outputs()},
                   output, weight, input);
    }
  });
}

template <class T>
void add_weight_by_products(const Convolution& plan, const T* input, const T* output, T* weight) {
  const IndexRange windows{0, plan.batch * plan.outputs()};
  const Cuts rows({0, plan.channels * plan.taps()}, tile_rows);
  const Cuts filters({0, plan.filters}, tile_filters);
  const LongSum sum{.terms = ceil_div(windows.size(), tile_columns),
                    .blocks = plan.groups * filters.count * rows.count,
                    .size = plan.weight_shape().numel()};
  add_long_sum(plan, sum, weight, [&](std::int64_t block, IndexRange tiles, T* total) {
    const std::int64_t group = block / rows.count / filters.count;
    const IndexRange some = filters[block / rows.count % filters.count];
    const IndexRange taps = rows[block % rows.count];
    const Scratch<T> unfolded(taps.size() * pitch);
    const Scratch<T> outputs(some.size() * pitch);
    const Matrix<T> part = matrix_of(plan, total, group).from(some.begin, taps.begin);
    for (std::int64_t i = tiles.begin; i < tiles.end; ++i) {
      const Columns columns(plan, group, columns_of_tile(i, windows));
      columns.unfold(input, taps, unfolded.data());
      columns.read_output(output, some, outputs.data());
      gemm<T>({.m = some.size(),
               .n = taps.size(),
               .k = columns.count(),
               .a = {outputs.data(), pitch},
               .b = {unfolded.data(), 1, pitch},
               .c = part,
               .addend = part.as_input()});
    }
  });
}

template void output_by_products(const Convolution&, const float*, const float*, const float*,
                                 float*);
template void output_by_products(const Convolution&, const double*, const double*, const double*,
                                 double*);
template void input_by_products(const Convolution&, const float*, const float*, const float*,
                                float*);
template void input_by_products(const Convolution&, const double*, const double*, const double*,
                                double*);
template void add_weight_by_products(const Convolution&, const float*, const float*, float*);
template void add_weight_by_products(const Convolution&, const double*, const double*, double*);

}  // namespace ember::detail::cpu
