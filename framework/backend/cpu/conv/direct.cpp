// Direct convolution: cuts the windows into boxes, and fills the patch of each for the kernels.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/backend/cpu/conv/direct_kernels.hpp"
#include "framework/backend/cpu/conv/routes.hpp"
#include "framework/backend/cpu/conv/sharing.hpp"

namespace ember::detail::cpu {
namespace {

/// The elements of a patch that the first-level cache holds, and of one that the second does.
constexpr std::int64_t small_patch = 5 << 10;
constexpr std::int64_t largest_patch = 128 << 10;

std::int64_t whole_vectors(std::int64_t count) {
  return ceil_div(count, widest_vector) * widest_vector;
}

/// A box is `rows` by `columns` windows at one depth. Its patch has a plane for each channel and
/// each tap in depth. A line of a plane is dealt out into as many phases as the stride is long.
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
struct Stretch {
  std::int64_t count;
  std::int64_t from;  ///< the first one's place in the input
  std::int64_t to;    ///< and in the patch
};

/// The elements among `extent` positions from `start` on, where they stand `spacing` apart.
Stretch stretch_of(const WindowAxis& axis, std::int64_t spacing, std::int64_t start,
                   std::int64_t extent) {
  const std::int64_t first = std::max<std::int64_t>(0, ceil_div(start, spacing));
  const std::int64_t end = std::min(axis.input, ceil_div(start + extent, spacing));
  return {end - first, first, first * spacing - start};
}

/// The elements at `count` positions a stride apart, from `start` on.
Stretch stretch_of_phase(const WindowAxis& axis, std::int64_t start, std::int64_t count) {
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
template <class T>
class Patch {
 public:
  Patch(const Convolution& plan, const Spacing& spacing, const PatchLayout& layout)
      : plan_(plan),
        spacing_(spacing),
        layout_(layout),
        offsets_(offsets_of_taps(plan, layout)),
        elements_(layout.planes * layout.plane) {}

  /// Moves on to a box. `next` is the one after it.
  void load(const T* input, const T* output, const Corner& corner, const Corner& next) {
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

  const DirectKernels<T> kernels = direct_kernels<T>();
  Box<T> box = {};

 private:
  void copy_elements(const T* channels, std::int64_t z, std::int64_t y, std::int64_t x) const {
    const auto& [depth, height, width] = plan_.axes;
    const Stretch rows =
        stretch_of(height, spacing_[1], height.position(y), layout_.plane / layout_.line);
    for (std::int64_t phase = 0; phase < width.stride; ++phase) {
      const Stretch columns =
          width.stride == 1 ? stretch_of(width, spacing_[2], width.position(x), layout_.phase)
                            : stretch_of_phase(width, width.position(x) + phase, layout_.phase);
      for (std::int64_t tap = 0; tap < depth.kernel; ++tap) {
        const Stretch layer = stretch_of(depth, spacing_[0], depth.position(z, tap), 1);
        if (std::min({layer.count, rows.count, columns.count}) <= 0) continue;
        const T* from =
            channels + (layer.from * height.input + rows.from) * width.input + columns.from;
        T* to = &elements_[tap * layout_.plane + rows.to * layout_.line + phase * layout_.phase +
                           columns.to];
        for (std::int64_t c = 0; c < plan_.channels; ++c) {
          kernels.copy(
              {from + c * plan_.inputs(), width.input, width.stride},
              {to + c * depth.kernel * layout_.plane, spacing_[1] * layout_.line, spacing_[2]},
              rows.count, columns.count);
        }
      }
    }
  }

  const Convolution& plan_;
  const Spacing& spacing_;
  const PatchLayout& layout_;
  std::vector<std::int64_t> offsets_;
  Scratch<T> elements_;
  std::int64_t index_ = -1;
};

}  // namespace

bool suits_direct(const Convolution& plan, const Spacing& spacing) {
  const auto& [depth, height, width] = plan.axes;
  // The first test also keeps the sizes below from overflowing.
  if (std::max({plan.channels, depth.kernel, height.span(), height.stride, width.span(),
                width.stride, std::ranges::max(spacing)}) > 1024) {
    return false;
  }
  const std::int64_t fewest = std::min(plan.channels, plan.filters);
  // Short rows leave lanes idle, and spacing has most of them multiply zeros.
  if (fewest > (width.output < widest_vector / 2 ? 1 : 4)) return false;
  const std::int64_t spread = spacing[0] * spacing[1] * spacing[2];
  if (spread > 1 && spread * plan.channels > 8) return false;
  const PatchLayout layout(plan);
  return layout.planes * layout.plane <= largest_patch;
}

template <class T>
void output_directly(const Convolution& plan, const Spacing& spacing, const T* input,
                     const T* weight, const T* bias, T* output) {
  const PatchLayout layout(plan);
  const std::int64_t count = plan.batch * plan.groups * layout.per_image;
  share(plan, count, [&](std::int64_t begin, std::int64_t end) {
    Patch<T> patch(plan, spacing, layout);
    const auto at = [&](std::int64_t i) {
      return Corner(layout, i / layout.per_image, i % layout.per_image);
    };
    for (std::int64_t i = begin; i < end; ++i) {
      const Corner corner = at(i);
      const std::int64_t filter = corner.slab % plan.groups * plan.filters;
      patch.load(input, output, corner, at(std::min(i + 1, end - 1)));
      patch.kernels.write_output(patch.box, weight + filter * plan.channels * plan.taps(),
                                 bias == nullptr ? nullptr : bias + filter,
                                 output + corner.first_output(plan));
    }
  });
}

template <class T>
void add_weight_directly(const Convolution& plan, const T* input, const T* output, T* weight) {
  const PatchLayout layout(plan);
  const std::int64_t per_group = plan.filters * plan.channels * plan.taps();
  const LongSum sum{.terms = plan.batch * layout.per_image,
                    .blocks = plan.groups,
                    .size = plan.groups * per_group};
  add_long_sum(plan, sum, weight, [&](std::int64_t group, IndexRange boxes, T* total) {
    Patch<T> patch(plan, unspaced, layout);
    const auto at = [&](std::int64_t i) {
      return Corner(layout, i / layout.per_image * plan.groups + group, i % layout.per_image);
    };
    for (std::int64_t i = boxes.begin; i < boxes.end; ++i) {
      const Corner corner = at(i);
      patch.load(input, output, corner, at(std::min(i + 1, boxes.end - 1)));
      patch.kernels.add_weight(patch.box, output + corner.first_output(plan),
                               total + group * per_group);
    }
  });
}

template void output_directly(const Convolution&, const Spacing&, const float*, const float*,
                              const float*, float*);
template void output_directly(const Convolution&, const Spacing&, const double*, const double*,
                              const double*, double*);
template void add_weight_directly(const Convolution&, const float*, const float*, float*);
template void add_weight_directly(const Convolution&, const double*, const double*, double*);

}  // namespace ember::detail::cpu
