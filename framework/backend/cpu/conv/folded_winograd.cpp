// A folded 3x3 convolution by Winograd's algorithm: tiles of the input and the kernels are
// transformed into points, and each point is one matrix product over the channels. A block of tiles
// goes through all three steps while it is in L2.

#include <atomic>
#include <numeric>

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/folded_winograd.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/conv/folded-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <std::size_t N>
using Line = std::array<Floats, N>;

/// F(2, 3), at the points 0, 1, -1 and infinity.
struct SmallTile {
  static constexpr int outputs = 2;
  static constexpr double kernel[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};

  static HWY_INLINE Line<4> to_points(const Line<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }
  static HWY_INLINE Line<2> to_outputs(const Line<4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
};

/// F(4, 3), at 0, a, -a, b, -b and infinity. These round several times better than 1 and 2.
struct LargeTile {
  static constexpr int outputs = 4;
  static constexpr double a = 0.625, aa = a * a, at_a = 1 / (2 * aa * (aa - 2.25));
  static constexpr double b = 1.5, bb = b * b, at_b = 1 / (2 * bb * (bb - aa));
  static constexpr double kernel[6][3] = {{1 / (aa * bb), 0, 0},      {at_a, at_a* a, at_a* aa},
                                          {at_a, -at_a* a, at_a* aa}, {at_b, at_b* b, at_b* bb},
                                          {at_b, -at_b* b, at_b* bb}, {0, 0, 1}};

  static HWY_INLINE Line<6> to_points(const Line<6>& d) {
    const Floats even_a = mul_add(d[2], -bb, d[4]), odd_a = mul_add(d[1], -bb, d[3]);
    const Floats even_b = mul_add(d[2], -aa, d[4]), odd_b = mul_add(d[1], -aa, d[3]);
    return {mul_add(d[0], aa * bb, mul_add(d[2], -aa - bb, d[4])),
            mul_add(odd_a, a, even_a),
            mul_add(odd_a, -a, even_a),
            mul_add(odd_b, b, even_b),
            mul_add(odd_b, -b, even_b),
            mul_add(d[1], aa * bb, mul_add(d[3], -aa - bb, d[5]))};
  }
  static HWY_INLINE Line<4> to_outputs(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, mul_add(odd_a, a, odd_b * b), mul_add(even_a, aa, even_b * bb),
            mul_add(odd_a, aa * a, mul_add(odd_b, bb * b, m[5]))};
  }
};

std::int64_t count_tiles(const Convolution& plan, std::int64_t side) {
  return plan.batch * ceil_div(plan.axes[1].output, side) * ceil_div(plan.axes[2].output, side);
}

template <class S, class Tile>
class Winograd final : public FoldedKernel {
 public:
  explicit Winograd(const FoldedConvolution& folded)
      : FoldedKernel(folded, {1, panel_width(folded.plan.filters), 0, kernel_transform}),
        pitch_(ceil_div(folded.plan.channels, lanes) * lanes),
        product_(std::array{Run{0, folded.plan.channels}}, format_.width),
        zeros_(folded.plan.channels) {}

  void run() override {
    const Tensor input = staged_input(dtype_of<S>, false);
    const std::int64_t threads = threads_for(2 * folded_.plan.channels);
    // Weights that outgrow L2 are read for as many tiles as can be.
    const bool streams = packed_bytes() > 1 << 20;
    std::atomic<bool> finite = true;
    const std::int64_t tiles = count_tiles(folded_.plan, Tile::outputs);
    const std::int64_t height = streams ? max_tiles : max_tiles / 2;
    const Spacing spacing = spacing_for(std::min(tiles, height));
    for_each_block(
        {.threads = threads,
         .rows = tiles,
         .height = height,
         .unit = mr,
         .panels = panels_,
         .parts = streams && tiles < threads * rows_per_fetch ? std::gcd(threads, panels_) : 1,
         .room = points * (spacing.inputs + spacing.sums)},
        [&](IndexRange block, IndexRange panels, float* room) {
          if (finite && !convolve(input.data<S>(), block, panels, room)) finite = false;
        });
    if (finite) return;
    // The transforms spread NaN over a tile, and turn infinities into NaN.
    const std::unique_ptr<PreparedKernel> direct = folded_direct(folded_);
    direct->pack();
    direct->run();
  }

 private:
  static constexpr int side = Tile::outputs + 2;
  static constexpr int points = side * side;
  static constexpr std::int64_t max_tiles = 10 * mr;
  static constexpr auto kernel_transform = [] {
    std::array<float, points * 9> matrix = {};
    for (int i = 0; i < points * 9; ++i) {
      matrix[i] = static_cast<float>(Tile::kernel[i / 9 / side][i % 9 / 3] *
                                     Tile::kernel[i / 9 % side][i % 3]);
    }
    return matrix;
  }();

  /// A tile's first output.
  struct Corner {
    std::int64_t image;
    std::int64_t y;
    std::int64_t x;
  };

  [[nodiscard]] Corner corner_of(std::int64_t tile) const {
    const std::int64_t down = ceil_div(folded_.plan.axes[1].output, Tile::outputs);
    const std::int64_t across = ceil_div(folded_.plan.axes[2].output, Tile::outputs);
    return {tile / across / down, tile / across % down * Tile::outputs,
            tile % across * Tile::outputs};
  }

  /// From one point to the next, in a block's transformed inputs and in its sums.
  struct Spacing {
    std::int64_t inputs;
    std::int64_t sums;
  };

  [[nodiscard]] Spacing spacing_for(std::int64_t tiles) const {
    // The extra cache line keeps the points of a tile from evicting one another.
    const auto spaced = [](std::int64_t size) { return ceil_div(size, 32) * 32 + 16; };
    return {spaced(tiles * pitch_), spaced((tiles + 3) * format_.width)};
  }

  /// Returns whether all sums were finite.
  bool convolve(const S* input, IndexRange tiles, IndexRange panels, float* inputs) const {
    const std::int64_t width = format_.width;
    const auto [input_stride, sum_stride] = spacing_for(tiles.size());
    float* const sums = &inputs[points * input_stride];
    Corner corners[max_tiles];
    std::int64_t rows[max_tiles + mr] = {};
    for (std::int64_t i = 0; i < tiles.size(); ++i) {
      corners[i] = corner_of(tiles.begin + i);
      rows[i] = i * pitch_;
      read_tile(input, corners[i], &inputs[rows[i]], input_stride);
    }
    for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const float* const weights = weights_.data<float>() + panel * panel_size_;
      for (int point = 0; point < points; ++point) {
        product_(&inputs[point * input_stride], rows, tiles.size(),
                 weights + point * (panel_size_ / points), sums + point * sum_stride);
      }
      for (std::int64_t i = 0; i < tiles.size(); ++i) {
        if (!write_tile(sums + i * width, sum_stride, corners[i], panel * width)) return false;
      }
    }
    return true;
  }

  void read_tile(const S* input, Corner corner, float* to, std::int64_t stride) const {
    const auto& [depth, height, width] = folded_.plan.axes;
    const std::int64_t channels = folded_.plan.channels;
    const S* pixels[side][side];
    for (int i = 0; i < side; ++i) {
      for (int j = 0; j < side; ++j) {
        const std::int64_t y = height.position(corner.y, i), x = width.position(corner.x, j);
        pixels[i][j] =
            y >= 0 && y < height.input && x >= 0 && x < width.input
                ? input + ((corner.image * height.input + y) * width.input + x) * channels
                : zeros_.data();
      }
    }
    for (std::int64_t c = 0; c < channels; c += lanes) {
      Line<side> across[side] = {};
      Line<side> line = {};
#pragma GCC unroll 6
      for (int i = 0; i < side; ++i) {
#pragma GCC unroll 6
        for (int j = 0; j < side; ++j) {
          line[j] = load(pixels[i][j] + c, channels - c);
          __builtin_prefetch(to + (i * side + j) * stride + c + lanes);
        }
        across[i] = Tile::to_points(line);
      }
#pragma GCC unroll 6
      for (int j = 0; j < side; ++j) {
#pragma GCC unroll 6
        for (int i = 0; i < side; ++i) line[i] = across[i][j];
        line = Tile::to_points(line);
#pragma GCC unroll 6
        for (int i = 0; i < side; ++i) store(line[i], to + (i * side + j) * stride + c);
      }
    }
  }

  bool write_tile(const float* from, std::int64_t stride, Corner corner, std::int64_t first) const {
    const std::int64_t height = folded_.plan.axes[1].output, width = folded_.plan.axes[2].output;
    const std::int64_t filters = folded_.plan.filters;
    const std::int64_t count = std::min(format_.width, filters - first);
    const std::int64_t start = ((corner.image * height + corner.y) * width + corner.x) * filters;
    const Finisher<S> finish(folded_);
    Floats nan_check;  // zero until it meets a number that is not finite
    for (std::int64_t f = 0; f < count; f += lanes) {
      Line<Tile::outputs> down[side] = {};
      Line<side> line = {};
#pragma GCC unroll 6
      for (int j = 0; j < side; ++j) {
#pragma GCC unroll 6
        for (int i = 0; i < side; ++i) line[i] = load(from + (i * side + j) * stride + f);
        down[j] = Tile::to_outputs(line);
      }
      const Floats shift = load(shift_.data<float>() + first + f);
#pragma GCC unroll 4
      for (int i = 0; i < Tile::outputs; ++i) {
#pragma GCC unroll 6
        for (int j = 0; j < side; ++j) line[j] = down[j][i];
        const Line<Tile::outputs> sums = Tile::to_outputs(line);
#pragma GCC unroll 4
        for (int j = 0; j < Tile::outputs; ++j) {
          if (corner.y + i >= height || corner.x + j >= width) continue;
          const std::int64_t index = start + (i * width + j) * filters + first + f;
          finish.prefetch(index + Tile::outputs * filters);  // for the next tile
          nan_check = mul_add(sums[j], 0, nan_check);
          finish(sums[j] + shift, index, count - f);
        }
      }
    }
    return !any(isnan(nan_check));
  }

  std::int64_t pitch_;  ///< the channels, in whole vectors
  PanelProduct<float, float> product_;
  std::vector<S> zeros_;
};

template <class S>
std::unique_ptr<PreparedKernel> with_tile(const FoldedConvolution& folded, std::int64_t outputs) {
  if (outputs == 2) return std::make_unique<Winograd<S, SmallTile>>(folded);
  return std::make_unique<Winograd<S, LargeTile>>(folded);
}

std::unique_ptr<PreparedKernel> winograd(const FoldedConvolution& folded) {
  const Convolution& plan = folded.plan;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (plan.rank != 2 || !fits(plan.axes[1]) || !fits(plan.axes[2]) || plan.groups > 1 ||
      std::min(plan.channels, plan.filters) < 16)
    return nullptr;

  // The time for each pair of a channel and a filter.
  const auto cost = [&](std::int64_t outputs) {
    return (outputs + 2) * (outputs + 2) * std::max(count_tiles(plan, outputs), rows_per_fetch);
  };
  const bool is_float = folded.output.dtype() == DType::float32;
  const std::int64_t speedup = !is_float && bfloat16_unit() != BFloat16Unit::none ? 2 : 1;
  const std::int64_t outputs = cost(4) < cost(2) ? 4 : 2;
  if (5 * speedup * cost(outputs) > 4 * cost(1)) return nullptr;
  return is_float ? with_tile<float>(folded, outputs) : with_tile<BFloat16>(folded, outputs);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::unique_ptr<PreparedKernel> folded_winograd(const FoldedConvolution& folded) {
  return EMBER_FOR_TARGET(winograd)(folded);
}

}  // namespace ember::detail::cpu
#endif
