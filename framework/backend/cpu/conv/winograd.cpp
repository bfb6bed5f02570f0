// Winograd's F(2x2, 3x3), which takes 16 multiplications for what would take 36: inputs and kernels
// are transformed into 16 points, and each point is one matrix product over the channels. Taps in
// depth count as further channels. Larger tiles would save more, but round ten times worse, and let
// a huge input corrupt outputs whose windows do not hold it. The points of 16-bit floats are
// float32, since rounding them would lose what the subtractions need.
//
// The work is cut into steps whose points all stay in L2.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/partition.hpp"
#include "framework/backend/cpu/conv/winograd_kernels.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"

namespace ember::detail::cpu {
namespace {

/// Tiles in the same rows and columns of some planes, which are counted through the batch.
struct TileBox {
  IndexRange planes;
  IndexRange rows;
  IndexRange columns;

  [[nodiscard]] std::int64_t per_plane() const { return rows.size() * columns.size(); }
  [[nodiscard]] std::int64_t tiles() const { return planes.size() * per_plane(); }
};

/// A patch or a panel, and where it lies in its tensor.
template <class Part>
struct Placed {
  Part part;
  std::int64_t offset;
};

/// A box of tiles, a slice of the channels and a panel of the filters, in one group.
struct Step {
  const Convolution& plan;
  std::int64_t group;
  TileBox box;
  IndexRange channels;
  std::int64_t tap;  ///< in depth
  IndexRange filters;

  [[nodiscard]] Placed<TilePatch> in_input(std::int64_t plane) const {
    const auto& [depth, height, width] = plan.axes;
    const auto covered = [](const WindowAxis& axis, IndexRange tiles) {
      return IndexRange{std::clamp<std::int64_t>(2 * tiles.begin - axis.padding, 0, axis.input),
                        std::clamp<std::int64_t>(2 * tiles.end + 2 - axis.padding, 0, axis.input)};
    };
    const IndexRange rows = covered(height, box.rows), columns = covered(width, box.columns);
    const std::int64_t z = depth.position(plane % depth.output, tap);
    const bool inside = z >= 0 && z < depth.input && rows.size() > 0 && columns.size() > 0;
    const std::int64_t channel =
        (plane / depth.output * plan.groups + group) * plan.channels + channels.begin;
    return {{.down = box.rows.size(),
             .across = box.columns.size(),
             .top = 2 * box.rows.begin - height.padding - rows.begin,
             .left = 2 * box.columns.begin - width.padding - columns.begin,
             .rows = inside ? rows.size() : 0,
             .columns = columns.size(),
             .row_stride = width.input,
             .channels = channels.size(),
             .channel_stride = plan.inputs()},
            channel * plan.inputs() +
                (inside ? (z * height.input + rows.begin) * width.input + columns.begin : 0)};
  }

  [[nodiscard]] Placed<TilePatch> in_output(std::int64_t plane) const {
    const auto& [depth, height, width] = plan.axes;
    const std::int64_t y = 2 * box.rows.begin, x = 2 * box.columns.begin;
    const std::int64_t filter =
        (plane / depth.output * plan.groups + group) * plan.filters + filters.begin;
    return {
        {.down = box.rows.size(),
         .across = box.columns.size(),
         .top = 0,
         .left = 0,
         .rows = std::min(2 * box.rows.end, height.output) - y,
         .columns = std::min(2 * box.columns.end, width.output) - x,
         .row_stride = width.output,
         .channels = filters.size(),
         .channel_stride = plan.outputs()},
        filter * plan.outputs() + (plane % depth.output * height.output + y) * width.output + x};
  }

  [[nodiscard]] Placed<KernelPanel> in_weight(WeightOrder order) const {
    const bool flipped = order == WeightOrder::transposed;
    const std::int64_t taps = plan.taps();
    const KernelPanel panel{.channels = channels.size(),
                            .channel_stride = flipped ? plan.filters * taps : taps,
                            .filters = filters.size(),
                            .filter_stride = flipped ? taps : plan.channels * taps,
                            .flipped = flipped};
    return {panel, group * plan.filters * plan.channels * taps +
                       channels.begin * panel.channel_stride + filters.begin * panel.filter_stride +
                       (flipped ? taps - 9 - 9 * tap : 9 * tap)};
  }

  using Side = Placed<TilePatch> (Step::*)(std::int64_t) const;

  /// Calls `visit(patch, elements, first)` for each plane, with the offset of its tiles' points.
  template <class S, class Visit>
  void for_each_patch(Side side, S* tensor, const Visit& visit) const {
    for (std::int64_t i = 0; i < box.planes.size(); ++i) {
      const auto [patch, offset] = (this->*side)(box.planes.begin + i);
      visit(patch, tensor + offset, i * box.per_plane() * panel_channels);
    }
  }

  /// Calls `visit(elements, length, count, stride)` for a run of elements in each channel.
  template <class S, class Visit>
  void for_each_run(Side side, S* tensor, const Visit& visit) const {
    for_each_patch(side, tensor, [&](const TilePatch& patch, S* elements, std::int64_t /*first*/) {
      const std::int64_t rows = patch.columns == patch.row_stride ? patch.rows : 1;
      for (std::int64_t y = 0; y < patch.rows; y += rows)
        visit(elements + y * patch.row_stride, rows * patch.columns, patch.channels,
              patch.channel_stride);
    });
  }

  template <class S>
  void expect(Side side, const S* tensor, Lookahead& next) const {
    for_each_run(side, tensor,
                 [&](const S* run, std::int64_t length, std::int64_t count, std::int64_t stride) {
                   next.add<const S>({run, stride}, count, length);
                 });
  }

  template <class S>
  void expect_weight(WeightOrder order, const S* weight, Lookahead& next) const {
    const auto [panel, offset] = in_weight(order);
    const auto [rows, columns] = panel.flipped ? std::pair{panel.channels, panel.filters}
                                               : std::pair{panel.filters, panel.channels};
    next.add<const S>({weight + offset, std::max(panel.channel_stride, panel.filter_stride)}, rows,
                      (columns - 1) * plan.taps() + 9);
  }

  template <class S, class T>
  void transform(Side side, const S* tensor, void (*kernel)(const TilePatch&, const S*, T*),
                 T* points) const {
    for_each_patch(side, tensor,
                   [&](const TilePatch& patch, const S* elements, std::int64_t first) {
                     kernel(patch, elements, points + first);
                   });
  }
};

/// How a convolution is cut into steps. A block is a slice of a panel, counted through the groups.
/// A box is at least two tiles high where it can be, since its rows share inputs.
struct Steps {
  explicit Steps(const Convolution& convolution)
      : plan(convolution),
        columns({0, ceil_div(plan.axes[2].output, 2)}, box_tiles / 2 - 1),
        rows({0, ceil_div(plan.axes[1].output, 2)}, box_tiles / columns.size),
        planes({0, plan.batch * plan.axes[0].output}, box_tiles / (rows.size * columns.size)),
        channels({0, plan.channels}, panel_channels, 16),
        panels({0, plan.filters}, panel_channels, 16),
        boxes(planes.count * rows.count * columns.count),
        slices(channels.count * plan.axes[0].kernel),
        blocks(plan.groups * panels.count * slices) {}

  [[nodiscard]] Step at(std::int64_t box, std::int64_t block) const {
    return {plan,
            block / slices / panels.count,
            {planes[box / columns.count / rows.count], rows[box / columns.count % rows.count],
             columns[box % columns.count]},
            channels[block % channels.count],
            block % slices / channels.count,
            panels[block / slices % panels.count]};
  }

  const Convolution& plan;
  Partition columns, rows, planes, channels, panels;
  std::int64_t boxes, slices, blocks;
};

template <class T>
Product<T> product_of_points(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<const T> a,
                             const T* b, T* c, bool accumulates) {
  return {m,
          n,
          k,
          a,
          {b, panel_channels},
          {c, panel_channels},
          {accumulates ? c : nullptr, panel_channels}};
}

}  // namespace

bool suits_winograd(const Convolution& plan) {
  const auto& [depth, height, width] = plan.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 2;
  };
  // Transforms cost more than they save with few channels, and the weight's with few tiles.
  return fits(height) && fits(width) && std::min(plan.channels, plan.filters) >= 8 &&
         plan.batch * plan.outputs() >= 96;
}

std::int64_t winograd_weight_size(const Convolution& plan) {
  const Steps steps(plan);
  return steps.boxes <= 2 || steps.blocks > 64 ? 0 : steps.blocks * points_size;
}

template <class S>
void transform_weight_winograd(const Convolution& plan, WeightOrder order, const S* weight,
                               Widened<S>* points) {
  const Steps steps(plan);
  parallel_for(steps.blocks, 1, [&](std::int64_t block, std::int64_t /*end*/) {
    const auto [panel, offset] = steps.at(0, block).in_weight(order);
    winograd_kernels<S>().from_kernels(panel, weight + offset, points + block * points_size);
  });
}

template <class S>
void forward_winograd(const Convolution& plan, WeightOrder order, const S* input, const S* weight,
                      const Widened<S>* points, const Widened<S>* bias, S* output,
                      const BoundEpilogue& epilogue, FunctionRef<void(S*)> by_other_means) {
  using T = Widened<S>;
  const Steps steps(plan);
  const WinogradKernels<S> kernels = winograd_kernels<S>();
  // Steps are counted along the slices first. Those of one box and panel are a sum.
  const auto step_at = [&](std::int64_t i) { return steps.at(i / steps.blocks, i % steps.blocks); };
  const std::int64_t count = steps.boxes * steps.blocks / steps.slices;
  std::vector<std::uint8_t> finite(count, 1);
  parallel_for(
      count, ceil_div(count, tasks_for(plan, 16)), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> inputs(points_size), sums(points_size),
            own(points == nullptr ? points_size : 0);
        Lookahead next;
        for (std::int64_t i = begin * steps.slices; i < end * steps.slices; ++i) {
          const Step step = step_at(i);
          const bool is_last = (i + 1) % steps.slices == 0;
          next.clear();
          step.transform(&Step::in_input, input, kernels.from_input, inputs.data());
          if (points == nullptr) {
            const auto [panel, offset] = step.in_weight(order);
            kernels.from_kernels(panel, weight + offset, own.data());
          }
          if (is_last) step.expect(&Step::in_output, output, next);
          if (i + 1 < end * steps.slices) {
            step_at(i + 1).expect(&Step::in_input, input, next);
            if (points == nullptr) step_at(i + 1).expect_weight(order, weight, next);
          }
          const T* const block =
              points == nullptr ? own.data() : points + i % steps.blocks * points_size;
          kernels.multiply(
              product_of_points<T>(step.box.tiles(), step.filters.size(), step.channels.size(),
                                   {inputs.data(), panel_channels}, block, sums.data(),
                                   i % steps.slices > 0),
              next);
          if (!is_last) continue;
          const T* const offsets =
              bias == nullptr ? nullptr : bias + step.group * plan.filters + step.filters.begin;
          step.for_each_patch(&Step::in_output, output,
                              [&](const TilePatch& patch, S* elements, std::int64_t first) {
                                if (!kernels.to_output(patch, &sums[first], offsets, elements))
                                  finite[i / steps.slices] = 0;
                              });
          if (epilogue && finite[i / steps.slices] == 1)
            step.for_each_run(&Step::in_output, output, epilogue);
        }
      });
  if (std::ranges::min(finite) == 1) return;
  const Scratch<S> exact(plan.output_shape().numel());
  by_other_means(exact.data());
  for (std::int64_t sum = 0; sum < count; ++sum) {
    if (finite[sum] == 1) continue;
    step_at(sum * steps.slices)
        .for_each_run(&Step::in_output, output,
                      [&](S* run, std::int64_t length, std::int64_t filters, std::int64_t stride) {
                        copy_kernels<S>().copy({&exact[run - output], stride}, {run, stride},
                                               filters, length);
                        epilogue(run, length, filters, stride);
                      });
  }
}

template <class S>
bool backward_weight_winograd(const Convolution& plan, const S* input, const S* output,
                              Widened<S>* weight) {
  using T = Widened<S>;
  const Steps steps(plan);
  const WinogradKernels<S> kernels = winograd_kernels<S>();
  const SplitReduction sum{
      .terms = steps.boxes, .blocks = steps.blocks, .size = plan.weight_shape().numel()};
  std::atomic<bool> finite = true;
  split_reduce(plan, sum, weight, [&](std::int64_t block, IndexRange boxes, T* total) {
    const Scratch<T> inputs(points_size), outputs(points_size), sums(points_size);
    Lookahead next;
    for (std::int64_t box = boxes.begin; box < boxes.end; ++box) {
      const Step step = steps.at(box, block);
      next.clear();
      step.transform(&Step::in_input, input, kernels.from_input, inputs.data());
      step.transform(&Step::in_output, output, kernels.from_output, outputs.data());
      if (box + 1 < boxes.end) {
        steps.at(box + 1, block).expect(&Step::in_input, input, next);
        steps.at(box + 1, block).expect(&Step::in_output, output, next);
      } else {
        step.expect_weight(WeightOrder::plain, total, next);
      }
      kernels.multiply(product_of_points<T>(step.channels.size(), step.filters.size(),
                                            step.box.tiles(), {inputs.data(), 1, panel_channels},
                                            outputs.data(), sums.data(), box > boxes.begin),
                       next);
    }
    const auto [panel, offset] = steps.at(0, block).in_weight(WeightOrder::plain);
    if (!kernels.to_kernels(panel, sums.data(), total + offset)) finite = false;
  });
  return finite;
}

#define EMBER_INSTANTIATE(S)                                                                       \
  template void transform_weight_winograd(const Convolution&, WeightOrder, const S*, Widened<S>*); \
  template void forward_winograd(const Convolution&, WeightOrder, const S*, const S*,              \
                                 const Widened<S>*, const Widened<S>*, S*, const BoundEpilogue&,   \
                                 FunctionRef<void(S*)>);                                           \
  template bool backward_weight_winograd(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
