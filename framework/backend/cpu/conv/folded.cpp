// The choice of a folded convolution's algorithm, and the layouts of its weight and its input.

#include "framework/backend/cpu/conv/folded.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/fuser.hpp"
#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// With fewer, most lanes would idle, and the kernels whose lanes run along rows are faster.
constexpr std::int64_t min_filters = 8;

Layout with_channels_last(const Layout& layout) {
  Dims order{0};
  for (int dim = 2; dim < layout.shape.size(); ++dim) order.push_back(dim);
  order.push_back(1);
  return layout.permute(order);
}

bool is_channels_last(const Tensor& tensor) {
  return with_channels_last(tensor.layout()).is_contiguous();
}

/// Whether a padded copy of the input would dwarf both it and the output.
bool is_mostly_padding(const Convolution& plan) {
  double padded = 1;
  for (const WindowAxis& axis : plan.axes) padded *= static_cast<double>(padded_extent(axis));
  return padded > 64 * static_cast<double>(plan.inputs() + plan.outputs() + plan.taps());
}

/// `to = matrix @ from`, for rows of `width`.
void transform_rows(std::span<const float> matrix, std::span<const float> from, std::int64_t width,
                    std::span<float> to) {
  std::ranges::fill(to, 0);
  const float* factor = matrix.data();
  for (std::int64_t i = 0; i < std::ssize(to); i += width) {
    for (std::int64_t k = 0; k < std::ssize(from); k += width, ++factor) {
      for (std::int64_t j = 0; j < width; ++j) to[i + j] += *factor * from[k + j];
    }
  }
}

}  // namespace

FoldedKernel::FoldedKernel(const FoldedConvolution& folded, const PanelFormat& format)
    : folded_(folded), format_(format) {
  const Convolution& plan = folded.plan;
  const std::int64_t points =
      format.transform.empty() ? plan.taps() : std::ssize(format.transform) / plan.taps();
  panels_ = ceil_div(plan.groups * plan.filters / format.groups, format.width);
  const std::int64_t terms = points * plan.channels;
  panel_size_ =
      (format.pairs == 0 ? terms : ceil_div(terms, 2 * format.pairs) * format.pairs) * format.width;
}

std::int64_t FoldedKernel::packed_bytes() const {
  return format_.groups * panels_ * panel_size_ * size_of(DType::float32);
}

void FoldedKernel::pack() {
  const std::int64_t all_filters = folded_.weight.size(0);
  const std::int64_t filters = all_filters / format_.groups;
  const std::int64_t channels = folded_.plan.channels;
  const std::int64_t taps = folded_.plan.taps();
  const std::int64_t width = format_.width;
  if (!weights_.defined()) {
    weights_ = filled({format_.groups * panels_, panel_size_}, 0, DType::float32, Device::cpu());
    shift_ = filled({all_filters + width}, 0, DType::float32, Device::cpu());
  }
  if (folded_.shift.defined()) copy_into(folded_.shift, shift_.narrow(0, 0, all_filters));
  const Tensor weight = contiguous(folded_.weight, DType::float32);
  const float* const scale = folded_.scale.data_or_null<float>();

  parallel_for(weights_.size(0), 1, [&](std::int64_t panel, std::int64_t /*end*/) {
    const std::int64_t first = panel / panels_ * filters + panel % panels_ * width;
    const std::int64_t count = std::min(width, filters - panel % panels_ * width);
    std::vector<float> kernels(taps * width);
    std::vector<float> points(format_.transform.size() / taps * width);
    const std::vector<float>& rows = points.empty() ? kernels : points;
    for (std::int64_t c = 0; c < channels; ++c) {
      for (std::int64_t j = 0; j < count; ++j) {
        const float* const from = weight.data<float>() + ((first + j) * channels + c) * taps;
        const float factor = scale == nullptr ? 1 : scale[(first + j) * folded_.scale.stride(0)];
        for (std::int64_t tap = 0; tap < taps; ++tap) kernels[tap * width + j] = from[tap] * factor;
      }
      transform_rows(format_.transform, kernels, width, points);
      for (std::int64_t i = 0; i < std::ssize(rows); i += width) {
        const std::int64_t term = i / width * channels + c;
        if (format_.pairs > 0) {
          BFloat16* const to = weights_.data<BFloat16>() + 2 * panel * panel_size_;
          for (std::int64_t j = 0; j < width; ++j)
            to[(term / 2 * width + j) * 2 + term % 2] = BFloat16(rows[i + j]);
        } else {
          std::copy_n(&rows[i], width, weights_.data<float>() + panel * panel_size_ + term * width);
        }
      }
    }
  });
}

Tensor FoldedKernel::staged_input(DType dtype, bool padded) const {
  const Tensor& input = folded_.input;
  auto axes = folded_.plan.axes;
  for (WindowAxis& axis : axes) {
    axis.output = padded ? padded_extent(axis) : axis.input;
    if (!padded) axis.padding = 0;
  }
  const WindowAxis &depth = axes[0], &height = axes[1], &width = axes[2];
  const std::int64_t channels = input.size(1);
  const std::int64_t rows = folded_.plan.batch * depth.output * height.output;
  const bool in_order = is_channels_last(input);
  if (in_order && dtype == input.dtype() && rows * width.output * channels == input.numel())
    return input;

  const Tensor staged = Tensor::empty({rows, width.output, channels}, dtype);
  const auto stage = [&]<class From, class To>(CopyKernel<From, To> copy) {
    const std::int64_t pitch = staged.stride(0);
    const Matrix<const From> pixels{input.data<From>(), in_order ? channels : 1, input.stride(1)};
    parallel_for(rows, ceil_div(1 << 13, pitch), [&](std::int64_t row, std::int64_t end) {
      for (; row < end; ++row) {
        const std::int64_t y = row % height.output - height.padding;
        const std::int64_t z = row / height.output % depth.output - depth.padding;
        const bool inside = y >= 0 && y < height.input && z >= 0 && z < depth.input;
        To* const start = staged.data<To>() + row * pitch;
        To* const to = start + width.padding * channels;
        std::fill(start, to, To{});
        std::fill(to + (inside ? width.input * channels : 0), start + pitch, To{});
        if (!inside) continue;
        Matrix<const From> from = pixels.from((z * height.input + y) * width.input, 0);
        from.data += row / height.output / depth.output * input.stride(0);
        copy(from, {to, channels}, width.input, channels);
      }
    });
  };
  if (input.dtype() == DType::float32) {
    stage(copy_kernels<float>().copy);
  } else if (dtype == DType::float32) {
    stage(copy_kernels<BFloat16>().widen);
  } else {
    stage(copy_kernels<BFloat16>().copy);
  }
  return staged;
}

std::int64_t FoldedKernel::threads_for(std::int64_t cost) const {
  return std::clamp<std::int64_t>(folded_.output.numel() * cost / min_parallel_cost, 1,
                                  get_num_threads());
}

void for_each_block(const Blocks& blocks, FunctionRef<void(IndexRange, IndexRange, float*)> body) {
  const std::int64_t threads = blocks.threads, parts = blocks.parts;
  const std::int64_t units = ceil_div(blocks.rows, blocks.unit);
  const std::int64_t multiple = parts >= 4 * threads ? 1 : threads / std::gcd(threads, parts);
  const std::int64_t bands =
      std::min(units, ceil_div(blocks.rows, blocks.height * multiple) * multiple);
  const auto top = [&](std::int64_t band) {
    return std::min(blocks.rows, units * band / bands * blocks.unit);
  };
  const std::int64_t tasks = bands * parts;
  const std::int64_t grain =
      threads == 1 ? tasks : std::max<std::int64_t>(1, tasks / (16 * threads));

  // Each thread keeps to one room as far as it can, so that the room stays in its cache.
  struct alignas(64) Door {
    std::atomic_flag taken;
  };
  const std::int64_t rooms = std::min<std::int64_t>(get_num_threads(), ceil_div(tasks, grain));
  std::vector<Door> doors(blocks.room > 0 ? rooms : 0);
  const Scratch<float> memory(rooms * blocks.room);
  parallel_for(tasks, grain, [&](std::int64_t task, std::int64_t end) {
    std::int64_t room = (task + end) * rooms / (2 * tasks);
    while (!doors.empty() && doors[room].taken.test_and_set()) room = (room + 1) % rooms;
    for (; task < end; ++task) {
      const std::int64_t band = task % bands, part = task / bands;
      body({top(band), top(band + 1)},
           {blocks.panels * part / parts, blocks.panels * (part + 1) / parts},
           memory.data() + room * blocks.room);
    }
    if (!doors.empty()) doors[room].taken.clear();
  });
}

PaddedWindows::PaddedWindows(const Convolution& plan, std::int64_t channels)
    : plan_(plan),
      pixel_(plan.groups * channels),
      row_(pixel_ * padded_extent(plan.axes[2])),
      plane_(row_ * padded_extent(plan.axes[1])),
      image_(plane_ * padded_extent(plan.axes[0])) {
  const auto& [depth, height, width] = plan.axes;
  for (std::int64_t tap = 0; tap < plan.taps(); ++tap) {
    const std::int64_t offset = tap / width.kernel / height.kernel * depth.dilation * plane_ +
                                tap / width.kernel % height.kernel * height.dilation * row_ +
                                tap % width.kernel * width.dilation * pixel_;
    if (runs_.empty() || runs_.back().offset + runs_.back().length != offset)
      runs_.push_back({offset, 0});
    runs_.back().length += channels;
  }
}

void PaddedWindows::locate(IndexRange pixels, std::int64_t* starts) const {
  const auto [depth, height, width] = plan_.axes;
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const std::int64_t row = pixel / width.output, plane = row / height.output;
    const std::int64_t start = plane / depth.output * image_ +
                               plane % depth.output * depth.stride * plane_ +
                               row % height.output * height.stride * row_;
    for (std::int64_t x = pixel % width.output; x < width.output && pixel < pixels.end; ++pixel)
      *starts++ = start + x++ * width.stride * pixel_;
  }
}

std::unique_ptr<PreparedKernel> prepare_folded(const FoldedConvolution& folded) {
  const Convolution& plan = folded.plan;
  const DType dtype = folded.output.dtype();
  const bool suits_dtype = (dtype == DType::float32 || dtype == DType::bfloat16) &&
                           folded.input.dtype() == dtype &&
                           (!folded.residual.defined() || folded.residual.dtype() == dtype);
  if (!suits_dtype || folded.input.numel() == 0 || folded.output.numel() == 0) return nullptr;
  if (plan.channels == 1 && plan.filters == 1 && plan.groups >= min_filters)
    return folded_depthwise(folded);
  if (plan.filters < min_filters || is_mostly_padding(plan)) return nullptr;
  if (dtype == DType::bfloat16 && bfloat16_unit() == BFloat16Unit::amx) return folded_amx(folded);
  if (auto kernel = folded_winograd(folded)) return kernel;
  return folded_direct(folded);
}

std::unique_ptr<PreparedKernel> CpuFuser::folded_convolution(const FoldedConvolution& plan) const {
  return prepare_folded(plan);
}

}  // namespace ember::detail::cpu
