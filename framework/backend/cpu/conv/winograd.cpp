// Winograd's F(2x2, 3x3), which takes 16 multiplications for what would take 36: inputs and kernels
// are transformed into 16 points, and each point is one matrix product over the channels. Taps in
// depth count as further channels. Larger tiles would save more, but round ten times worse, and let
// a huge input corrupt outputs whose windows do not hold it. The points of 16-bit floats are
// float32, since rounding them would lose what the subtractions need.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/partition.hpp"
#include "framework/backend/cpu/conv/winograd_kernels.hpp"

namespace ember::detail::cpu {
namespace {

/// The 3x3 kernels of one filter.
std::int64_t layers_of(const Convolution& plan) { return plan.channels * plan.axes[0].kernel; }

std::int64_t count_tiles(const Convolution& plan) {
  const auto& [depth, height, width] = plan.axes;
  return plan.batch * depth.output * ceil_div(height.output, 2) * ceil_div(width.output, 2);
}

/// The distance between the matrices of two points. The extra cache line keeps the 16 elements
/// that a transform touches from evicting one another.
std::int64_t spaced(std::int64_t size) { return ceil_div(size, 32) * 32 + 16; }

/// The weight's points are [groups, 16, filters, layers].
struct WeightPoints {
  explicit WeightPoints(const Convolution& plan)
      : layers(layers_of(plan)),
        per_group(plan.filters * layers),
        point_stride(spaced(per_group)),
        size(plan.groups * winograd_points * point_stride) {}

  [[nodiscard]] std::int64_t offset(std::int64_t group, std::int64_t point) const {
    return (group * winograd_points + point) * point_stride;
  }

  /// Calls `visit(kernel, first_point)` with the offsets of each 3x3 kernel.
  template <class Visit>
  void for_each_kernel(std::int64_t groups, const Visit& visit) const {
    parallel_for(groups * per_group / layers, ceil_div(2048, layers),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t first = begin * layers; first < end * layers;
                        first += layers) {
                     const std::int64_t point = offset(first / per_group, 0) + first % per_group;
                     for (std::int64_t i = 0; i < layers; ++i) visit((first + i) * 9, point + i);
                   }
                 });
  }

  std::int64_t layers;
  std::int64_t per_group;
  std::int64_t point_stride;
  std::int64_t size;
};

template <class S, class T>
void transform_kernel(const S* kernel, T* points, std::int64_t stride) {
  const auto widen = [](T a, T b, T c) {
    return std::array<T, 4>{a, (a + c + b) / 2, (a + c - b) / 2, c};
  };
  std::array<std::array<T, 4>, 3> across;
  for (std::int64_t i = 0; i < 3; ++i)
    across[i] = widen(kernel[3 * i], kernel[3 * i + 1], kernel[3 * i + 2]);
  for (std::int64_t j = 0; j < 4; ++j) {
    const auto down = widen(across[0][j], across[1][j], across[2][j]);
    for (std::int64_t i = 0; i < 4; ++i) points[(4 * i + j) * stride] = down[i];
  }
}

/// The transpose of `transform_kernel`.
template <class T>
void transform_kernel_gradient(const T* points, std::int64_t stride, T* kernel) {
  const auto narrow = [](T a, T b, T c, T d) {
    return std::array<T, 3>{a + (b + c) / 2, (b - c) / 2, (b + c) / 2 + d};
  };
  std::array<std::array<T, 3>, 4> across;
  for (std::int64_t i = 0; i < 4; ++i) {
    const T* row = points + 4 * i * stride;
    across[i] = narrow(row[0], row[stride], row[2 * stride], row[3 * stride]);
  }
  for (std::int64_t j = 0; j < 3; ++j) {
    const auto down = narrow(across[0][j], across[1][j], across[2][j], across[3][j]);
    for (std::int64_t i = 0; i < 3; ++i) kernel[3 * i + j] = down[i];
  }
}

/// One thread's points of a block of tiles, on the input's side and on the output's.
template <class S>
class Block {
  using T = Widened<S>;

 public:
  explicit Block(const Convolution& plan)
      : plan_(plan),
        input_stride_(spaced(layers_of(plan) * pitch)),
        output_stride_(spaced(plan.filters * pitch)),
        inputs_(winograd_points * input_stride_),
        outputs_(winograd_points * output_stride_) {}

  /// Moves on to one block of one group. Tiles are counted through the whole batch.
  void select(std::int64_t group, std::int64_t index) {
    const std::int64_t down = ceil_div(plan_.axes[1].output, 2);
    const std::int64_t across = ceil_div(plan_.axes[2].output, 2);
    group_ = group;
    tiles_ = std::min(block_tiles, count_tiles(plan_) - index * block_tiles);
    count_ = 0;
    for (std::int64_t column = 0; column < tiles_; column += runs_[count_++].count) {
      const std::int64_t tile = index * block_tiles + column;
      runs_[count_] = {.plane = tile / across / down,
                       .y = tile / across % down * 2,
                       .x = tile % across * 2,
                       .count = std::min({kernels_.lanes, across - tile % across, tiles_ - column}),
                       .column = column};
    }
  }

  [[nodiscard]] std::int64_t tiles() const { return tiles_; }
  /// The runs of windows that the tiles cover, counted through the batch.
  [[nodiscard]] std::span<const IndexRange> windows() {
    const auto& [depth, height, width] = plan_.axes;
    std::size_t count = 0;
    for (const TileRun& run : std::span(runs_.data(), count_)) {
      for (std::int64_t y = run.y; y < std::min(run.y + 2, height.output); ++y) {
        const std::int64_t row = (run.plane * height.output + y) * width.output;
        windows_[count++] = {row + run.x, row + std::min(run.x + 2 * run.count, width.output)};
      }
    }
    std::ranges::sort(std::span(windows_.data(), count), {}, &IndexRange::begin);
    std::size_t last = 0;
    for (std::size_t i = 1; i < count; ++i) {
      if (windows_[i].begin != windows_[last].end) windows_[++last].begin = windows_[i].begin;
      windows_[last].end = windows_[i].end;
    }
    return {windows_.data(), last + 1};
  }
  /// [layers, tiles]
  [[nodiscard]] Matrix<T> inputs(std::int64_t point) const {
    return {&inputs_[point * input_stride_], pitch};
  }
  /// [filters, tiles]
  [[nodiscard]] Matrix<T> outputs(std::int64_t point) const {
    return {&outputs_[point * output_stride_], pitch};
  }

  void read_input(const S* input) {
    const std::int64_t taps = plan_.axes[0].kernel;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      kernels_.from_input(in_input(tap), input, {&inputs_[tap * pitch], input_stride_}, taps);
    }
  }
  void read_output(const S* output) {
    kernels_.from_output(in_output(), output, {outputs_.data(), output_stride_});
  }
  [[nodiscard]] bool write_output(const T* bias, S* output) {
    return kernels_.to_output(in_output(), {outputs_.data(), output_stride_},
                              bias == nullptr ? nullptr : bias + group_ * plan_.filters, output);
  }

 private:
  static constexpr std::int64_t pitch = Points<T>::pitch;

  TileBlock in_input(std::int64_t tap) {
    const auto& [depth, height, width] = plan_.axes;
    for (std::size_t i = 0; i < count_; ++i) {
      TileRun& run = placed_[i] = runs_[i];
      const std::int64_t z = depth.position(run.plane % depth.output, tap);
      const std::int64_t slice = first_channel(run, plan_.channels) * depth.input;
      run.plane = z < 0 || z >= depth.input ? -1 : (slice + z) * height.input * width.input;
      run.y -= height.padding;
      run.x -= width.padding;
    }
    return placed(height.input, width.input, plan_.channels, plan_.inputs());
  }

  TileBlock in_output() {
    const auto& [depth, height, width] = plan_.axes;
    for (std::size_t i = 0; i < count_; ++i) {
      TileRun& run = placed_[i] = runs_[i];
      const std::int64_t slice = first_channel(run, plan_.filters) * depth.output;
      run.plane = (slice + run.plane % depth.output) * height.output * width.output;
    }
    return placed(height.output, width.output, plan_.filters, plan_.outputs());
  }

  [[nodiscard]] std::int64_t first_channel(const TileRun& run, std::int64_t channels) const {
    return (run.plane / plan_.axes[0].output * plan_.groups + group_) * channels;
  }

  [[nodiscard]] TileBlock placed(std::int64_t height, std::int64_t width, std::int64_t channels,
                                 std::int64_t stride) const {
    return {{placed_.data(), count_},
            height,
            width,
            channels,
            stride,
            plan_.batch * plan_.groups * channels * stride};
  }

  const Convolution& plan_;
  WinogradKernels<S> kernels_ = winograd_kernels<S>();
  std::int64_t input_stride_;
  std::int64_t output_stride_;
  Scratch<T> inputs_;
  Scratch<T> outputs_;
  std::int64_t group_ = 0;
  std::int64_t tiles_ = 0;
  std::size_t count_ = 0;
  std::array<TileRun, block_tiles> runs_ = {};    ///< with planes counted through the batch
  std::array<TileRun, block_tiles> placed_ = {};  ///< in the input or the output
  std::array<IndexRange, 2 * block_tiles> windows_ = {};
};

}  // namespace

bool suits_winograd(const Convolution& plan) {
  const auto& [depth, height, width] = plan.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 6;
  };
  // Transforms cost more than they save with few channels, and the weight's with few tiles.
  const auto [fewest, most] = std::minmax({layers_of(plan), plan.filters});
  return fits(height) && fits(width) && fewest >= 8 && most <= 1024 &&
         count_tiles(plan) >= 2 * block_tiles;
}

std::int64_t winograd_weight_size(const Convolution& plan) { return WeightPoints(plan).size; }

template <class S>
void transform_weight_winograd(const Convolution& plan, const S* weight, Widened<S>* points) {
  const WeightPoints layout(plan);
  layout.for_each_kernel(plan.groups, [&](std::int64_t kernel, std::int64_t point) {
    transform_kernel(weight + kernel, points + point, layout.point_stride);
  });
}

template <class S>
void forward_winograd(const Convolution& plan, const S* input, const S* weight,
                      const Widened<S>* points, const Widened<S>* bias, S* output,
                      const BoundEpilogue& epilogue) {
  using T = Widened<S>;
  const WeightPoints layout(plan);
  const std::int64_t blocks = ceil_div(count_tiles(plan), block_tiles);
  parallel_pieces(plan, plan.groups * blocks, [&](std::int64_t begin, std::int64_t end) {
    Block<S> block(plan);
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t group = i / blocks;
      block.select(group, i % blocks);
      block.read_input(input);
      for (std::int64_t point = 0; point < winograd_points; ++point) {
        gemm<T>({.m = plan.filters,
                 .n = block.tiles(),
                 .k = layout.layers,
                 .a = {&points[layout.offset(group, point)], layout.layers},
                 .b = block.inputs(point).as_input(),
                 .c = block.outputs(point)});
      }
      const bool finite = block.write_output(bias, output);
      if (finite && !epilogue) continue;
      for (const IndexRange windows : block.windows()) {
        if (!finite) forward_im2col(plan, group, windows, input, weight, bias, output);
        finish_windows(plan, group, {0, plan.filters}, windows, output, epilogue);
      }
    }
  });
}

template <class S>
bool backward_weight_winograd(const Convolution& plan, const S* input, const S* output,
                              Widened<S>* weight) {
  using T = Widened<S>;
  const WeightPoints layout(plan);
  const Scratch<T> points(layout.size);
  std::fill_n(points.data(), layout.size, T{0});
  const SplitReduction sum{.terms = ceil_div(count_tiles(plan), block_tiles),
                           .blocks = plan.groups,
                           .size = layout.size};
  split_reduce(plan, sum, points.data(), [&](std::int64_t group, IndexRange blocks, T* total) {
    Block<S> block(plan);
    for (std::int64_t i = blocks.begin; i < blocks.end; ++i) {
      block.select(group, i);
      block.read_input(input);
      block.read_output(output);
      for (std::int64_t point = 0; point < winograd_points; ++point) {
        const Matrix<T> part{total + layout.offset(group, point), layout.layers};
        gemm<T>({.m = plan.filters,
                 .n = layout.layers,
                 .k = block.tiles(),
                 .a = block.outputs(point).as_input(),
                 .b = block.inputs(point).as_input().transposed(),
                 .c = part,
                 .addend = part.as_input()});
      }
    }
  });
  const std::int64_t size = plan.groups * layout.per_group * 9;
  const Scratch<T> gradient(size);
  layout.for_each_kernel(plan.groups, [&](std::int64_t kernel, std::int64_t point) {
    transform_kernel_gradient(&points[point], layout.point_stride, &gradient[kernel]);
  });
  if (!all_finite(gradient.data(), size)) return false;
  for (std::int64_t i = 0; i < size; ++i) weight[i] += gradient[i];
  return true;
}

#define EMBER_INSTANTIATE(S)                                                                \
  template void transform_weight_winograd(const Convolution&, const S*, Widened<S>*);       \
  template void forward_winograd(const Convolution&, const S*, const S*, const Widened<S>*, \
                                 const Widened<S>*, S*, const BoundEpilogue&);              \
  template bool backward_weight_winograd(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
