// The choice of a folded convolution's algorithm, and the layouts of its weight and its input.

#include "framework/backend/cpu/conv/folded.hpp"

#include <algorithm>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/fuser.hpp"
#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"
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
  panel_size_ = points * plan.channels * format.width / (format.in_pairs ? 2 : 1);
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
    weights_ = Tensor::empty({format_.groups * panels_, panel_size_}, DType::float32);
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
        if (format_.in_pairs) {
          BFloat16* const to = weights_.data<BFloat16>() + 2 * panel * panel_size_ + i * channels;
          for (std::int64_t j = 0; j < width; ++j)
            to[(c / 2 * width + j) * 2 + c % 2] = BFloat16(rows[i + j]);
        } else {
          float* const to = weights_.data<float>() + panel * panel_size_ + i * channels;
          std::copy_n(&rows[i], width, to + c * width);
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

std::unique_ptr<PreparedKernel> prepare_folded(const FoldedConvolution& folded) {
  const Convolution& plan = folded.plan;
  const DType dtype = folded.output.dtype();
  // Nothing here is as fast as AMX.
  const bool suits_dtype =
      dtype == DType::float32 || (dtype == DType::bfloat16 && bfloat16_unit() != BFloat16Unit::amx);
  if (!suits_dtype || folded.input.numel() == 0 || folded.output.numel() == 0) return nullptr;
  if (plan.channels == 1 && plan.filters == 1 && plan.groups >= min_filters)
    return folded_depthwise(folded);
  if (plan.filters < min_filters || is_mostly_padding(plan)) return nullptr;
  if (auto kernel = folded_winograd(folded)) return kernel;
  return folded_direct(folded);
}

std::unique_ptr<PreparedKernel> CpuFuser::folded_convolution(const FoldedConvolution& plan) const {
  return prepare_folded(plan);
}

}  // namespace ember::detail::cpu
