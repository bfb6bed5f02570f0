// Direct convolution: tiles the output into boxes, and packs each one's input patch for the
// kernels.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/direct_kernels.hpp"
#include "framework/backend/cpu/conv/partition.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"
#include "framework/backend/simd.hpp"

namespace ember::detail::cpu {
namespace {

/// The elements of a patch that fits in L1, and of one that fits in L2.
constexpr std::int64_t small_patch = 5 << 10;
constexpr std::int64_t largest_patch = 128 << 10;

std::int64_t whole_vectors(std::int64_t count) {
  return ceil_div(count, widest_lanes) * widest_lanes;
}

/// A box is `rows` by `columns` windows at one depth. Its patch has a plane for each channel and
/// each tap in depth. A line of a plane is deinterleaved into `stride` phases.
struct PatchLayout {
  explicit PatchLayout(const Convolution& plan) : planes(plan.channels * plan.axes[0].kernel) {
    const auto& [depth, height, width] = plan.axes;
    across = ceil_div(width.output, 256);
    columns = std::min(width.output, whole_vectors(ceil_div(width.output, across)));
    phase = whole_vectors(whole_vectors(columns) + (width.span() - 1) / width.stride);
    line = phase * width.stride;
    const std::int64_t fitting =
        (small_patch / (planes * line) - height.span()) / height.stride + 1;
    down = ceil_div(height.output, std::max<std::int64_t>(fitting, 4));
    rows = ceil_div(height.output, down);
    plane = ((rows - 1) * height.stride + height.span()) * line;
    per_image = depth.output * down * across;
  }

  std::int64_t planes;
  std::int64_t rows, columns;
  std::int64_t down, across, per_image;  ///< counts of boxes
  std::int64_t phase, line, plane;       ///< counts of elements
};

std::vector<std::int64_t> offsets_of_taps(const Convolution& plan, const PatchLayout& layout) {
  const auto& [depth, height, width] = plan.axes;
  std::vector<std::int64_t> offsets;
  offsets.reserve(plan.channels * plan.taps());
  for (std::int64_t plane = 0; plane < layout.planes; ++plane) {
    for (std::int64_t y = 0; y < height.span(); y += height.dilation) {
      for (std::int64_t x = 0; x < width.span(); x += width.dilation) {
        offsets.push_back(plane * layout.plane + y * layout.line + x % width.stride * layout.phase +
                          x / width.stride);
      }
    }
  }
  return offsets;
}

/// Which of the input's elements a patch holds along one axis, and where.
struct AxisRun {
  std::int64_t count;
  std::int64_t from;  ///< the first one's place in the input
  std::int64_t to;    ///< and in the patch
};

/// The elements among `extent` positions from `start` on, where they stand `input_dilation` apart.
AxisRun run_of(const WindowAxis& axis, std::int64_t input_dilation, std::int64_t start,
               std::int64_t extent) {
  const std::int64_t first = std::max<std::int64_t>(0, ceil_div(start, input_dilation));
  const std::int64_t end = std::min(axis.input, ceil_div(start + extent, input_dilation));
  return {end - first, first, first * input_dilation - start};
}

/// The elements at `count` positions a stride apart, from `start` on.
AxisRun run_of_phase(const WindowAxis& axis, std::int64_t start, std::int64_t count) {
  const IndexRange steps = axis.steps_inside(start, axis.stride, count);
  return {steps.size(), start + steps.begin * axis.stride, steps.begin};
}

/// The first window of a box.
struct Corner {
  Corner(const PatchLayout& layout, std::int64_t image_and_group, std::int64_t box)
      : slab(image_and_group),
        index(box),
        z(box / layout.across / layout.down),
        y(box / layout.across % layout.down * layout.rows),
        x(box % layout.across * layout.columns) {}

  [[nodiscard]] std::int64_t first_output(const Convolution& plan) const {
    const auto& [depth, height, width] = plan.axes;
    return ((slab * plan.filters * depth.output + z) * height.output + y) * width.output + x;
  }

  /// The element of the input that is nearest to its first tap.
  [[nodiscard]] std::int64_t first_input(const Convolution& plan) const {
    const auto& [depth, height, width] = plan.axes;
    const auto nearest = [](const WindowAxis& axis, std::int64_t window) {
      return std::clamp<std::int64_t>(axis.position(window), 0, axis.input - 1);
    };
    const std::int64_t layer = slab * plan.channels * depth.input + nearest(depth, z);
    return (layer * height.input + nearest(height, y)) * width.input + nearest(width, x);
  }

  std::int64_t slab;   ///< `image * groups + group`
  std::int64_t index;  ///< among the boxes of an image
  std::int64_t z, y, x;
};

template <class T>
std::span<const T> rest_of_channel(const T* tensor, std::int64_t first, std::int64_t channel_size) {
  return {tensor + first, static_cast<std::size_t>(channel_size - first % channel_size)};
}

/// One thread's patch.
template <class S>
class Patch {
  using T = Widened<S>;

 public:
  Patch(const Convolution& plan, const InputDilation& input_dilation, const PatchLayout& layout)
      : plan_(plan),
        input_dilation_(input_dilation),
        layout_(layout),
        offsets_(offsets_of_taps(plan, layout)),
        elements_(layout.planes * layout.plane) {}

  /// Moves on to a box. `next` is the one after it.
  void load(const S* input, const S* output, const Corner& corner, const Corner& next) {
    const auto& [depth, height, width] = plan_.axes;
    box = {.patch = elements_.data(),
           .offsets = offsets_,
           .rows = std::min(layout_.rows, height.output - corner.y),
           .columns = std::min(layout_.columns, width.output - corner.x),
           .patch_row_stride = height.stride * layout_.line,
           .output_row_stride = width.output,
           .filters = plan_.filters,
           .output_filter_stride = plan_.outputs(),
           .next_input = rest_of_channel(input, next.first_input(plan_), plan_.inputs()),
           .next_output = rest_of_channel(output, next.first_output(plan_), plan_.outputs())};
    // The same box of another image or group has its padding in the same places.
    if (corner.index != index_) std::fill_n(elements_.data(), layout_.planes * layout_.plane, T{0});
    index_ = corner.index;
    copy_elements(input + corner.slab * plan_.channels * plan_.inputs(), corner.z, corner.y,
                  corner.x);
  }

  const DirectKernels<S> kernels = direct_kernels<S>();
  Box<S> box = {};

 private:
  void copy_elements(const S* channels, std::int64_t z, std::int64_t y, std::int64_t x) const {
    const auto& [depth, height, width] = plan_.axes;
    const AxisRun rows =
        run_of(height, input_dilation_[1], height.position(y), layout_.plane / layout_.line);
    for (std::int64_t phase = 0; phase < width.stride; ++phase) {
      const AxisRun columns =
          width.stride == 1 ? run_of(width, input_dilation_[2], width.position(x), layout_.phase)
                            : run_of_phase(width, width.position(x) + phase, layout_.phase);
      for (std::int64_t tap = 0; tap < depth.kernel; ++tap) {
        const AxisRun layer = run_of(depth, input_dilation_[0], depth.position(z, tap), 1);
        if (std::min({layer.count, rows.count, columns.count}) <= 0) continue;
        const S* from =
            channels + (layer.from * height.input + rows.from) * width.input + columns.from;
        T* to = &elements_[tap * layout_.plane + rows.to * layout_.line + phase * layout_.phase +
                           columns.to];
        for (std::int64_t c = 0; c < plan_.channels; ++c) {
          widen_({from + c * plan_.inputs(), width.input, width.stride},
                 {to + c * depth.kernel * layout_.plane, input_dilation_[1] * layout_.line,
                  input_dilation_[2]},
                 rows.count, columns.count);
        }
      }
    }
  }

  const Convolution& plan_;
  const InputDilation& input_dilation_;
  const PatchLayout& layout_;
  std::vector<std::int64_t> offsets_;
  CopyKernel<S, T> widen_ = copy_kernels<S>().widen;
  Scratch<T> elements_;
  std::int64_t index_ = -1;
};

template <class S>
void finish_box(const Box<S>& box, const S* output, const BoundEpilogue& epilogue) {
  const std::int64_t merged = box.columns == box.output_row_stride ? box.rows : 1;
  for (std::int64_t row = 0; row < box.rows; row += merged) {
    epilogue(output + row * box.output_row_stride, merged * box.columns, box.filters,
             box.output_filter_stride);
  }
}

}  // namespace

bool suits_direct(const Convolution& plan, const InputDilation& input_dilation) {
  const auto& [depth, height, width] = plan.axes;
  // The first test also keeps the sizes below from overflowing.
  if (std::max({plan.channels, depth.kernel, height.span(), height.stride, width.span(),
                width.stride, std::ranges::max(input_dilation)}) > 1024) {
    return false;
  }
  const std::int64_t fewest = std::min(plan.channels, plan.filters);
  // Short rows leave lanes idle, and spacing has most of them multiply zeros.
  if (fewest > (width.output < widest_lanes / 2 ? 1 : 4)) return false;
  const std::int64_t spread = input_dilation[0] * input_dilation[1] * input_dilation[2];
  if (spread > 1 && spread * plan.channels > 8) return false;
  const PatchLayout layout(plan);
  return layout.planes * layout.plane <= largest_patch;
}

bool direct_beats_winograd(const Convolution& plan) {
  const std::int64_t width = plan.axes[2].output;
  const std::int64_t most = simd_target() == SimdTarget::avx512 ? 512 : 128;
  return plan.channels * plan.filters <= most && plan.axes[0].kernel <= 3 &&
         3 * whole_vectors(width) <= 4 * width;
}

template <class S>
void forward_direct(const Convolution& plan, const InputDilation& input_dilation, const S* input,
                    const S* weight, const Widened<S>* bias, S* output,
                    const BoundEpilogue& epilogue) {
  using T = Widened<S>;
  // The kernels broadcast each element of this small weight many times.
  const std::int64_t size = plan.weight_shape().numel();
  const Scratch<T> wide(size);
  copy_kernels<S>().widen({weight}, {wide.data()}, 1, size);
  // Sliding widens an input several times, which without vectors costs more than a strided patch.
  const bool needs_patch =
      sizeof(S) == 2 && plan.axes[2].stride > 1 && simd_target() == SimdTarget::scalar;
  if (input_dilation == undilated && suits_sliding(plan) && !needs_patch)
    return forward_sliding(plan, input, wide.data(), bias, output, epilogue);
  const PatchLayout layout(plan);
  const std::int64_t count = plan.batch * plan.groups * layout.per_image;
  parallel_pieces(plan, count, [&](std::int64_t begin, std::int64_t end) {
    Patch<S> patch(plan, input_dilation, layout);
    const auto at = [&](std::int64_t i) {
      return Corner(layout, i / layout.per_image, i % layout.per_image);
    };
    for (std::int64_t i = begin; i < end; ++i) {
      const Corner corner = at(i);
      const std::int64_t filter = corner.slab % plan.groups * plan.filters;
      patch.load(input, output, corner, at(std::min(i + 1, end - 1)));
      patch.kernels.write_output(patch.box, wide.data() + filter * plan.channels * plan.taps(),
                                 bias == nullptr ? nullptr : bias + filter,
                                 output + corner.first_output(plan));
      if (epilogue && layout.per_image > 1)
        finish_box(patch.box, output + corner.first_output(plan), epilogue);
    }
    // Boxes that are whole planes follow one another, and may be too small for a call each.
    const std::int64_t slab = plan.filters * plan.outputs();
    if (layout.per_image == 1) epilogue(output + begin * slab, (end - begin) * slab);
  });
}

template <class S>
void backward_weight_direct(const Convolution& plan, const S* input, const S* output,
                            Widened<S>* weight) {
  using T = Widened<S>;
  const PatchLayout layout(plan);
  const std::int64_t per_group = plan.filters * plan.channels * plan.taps();
  const SplitReduction sum{.terms = plan.batch * layout.per_image,
                           .blocks = plan.groups,
                           .size = plan.groups * per_group};
  split_reduce(plan, sum, weight, [&](std::int64_t group, IndexRange boxes, T* total) {
    Patch<S> patch(plan, undilated, layout);
    const auto at = [&](std::int64_t i) {
      return Corner(layout, i / layout.per_image * plan.groups + group, i % layout.per_image);
    };
    std::fill_n(total + group * per_group, per_group, T{0});
    for (std::int64_t i = boxes.begin; i < boxes.end; ++i) {
      const Corner corner = at(i);
      patch.load(input, output, corner, at(std::min(i + 1, boxes.end - 1)));
      patch.kernels.add_weight(patch.box, output + corner.first_output(plan),
                               total + group * per_group);
    }
  });
}

#define EMBER_INSTANTIATE(S)                                                                 \
  template void forward_direct(const Convolution&, const InputDilation&, const S*, const S*, \
                               const Widened<S>*, S*, const BoundEpilogue&);                 \
  template void backward_weight_direct(const Convolution&, const S*, const S*, Widened<S>*);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
