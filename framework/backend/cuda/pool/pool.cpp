// Pooling: the choice of an engine, and of the passes.
//
// Small windows take one pass. Large ones are separable, so they take one for each axis, at a cost
// of the sum of their extents instead of the product. The innermost goes first, which makes the
// first of equal maxima win. Gradients pass the same way back. That holds for maxima too: all
// windows whose winner is in one row, and which share their columns, have the same winner.

#include <vector>

#include "framework/backend/common/global_pooling.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/pool/passes.hpp"
#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/gpu_settings.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Pooling::Kind;

/// Up to this many reads for each result, from cache, cost less than more passes over memory.
constexpr std::int64_t max_single_pass_reads = 32;

WindowAxis identity_axis(std::int64_t extent) { return {.input = extent, .output = extent}; }

/// Pools one axis, after those inside it.
struct Pass {
  Pass(const Pooling& whole, int pooled_axis) : plan(whole), axis(pooled_axis) {
    plan.divisor = 1;
    for (int other = 0; other < axis; ++other)
      plan.axes[other] = identity_axis(whole.axes[other].input);
    for (int other = axis + 1; other < max_window_axes; ++other) {
      plan.axes[other] = identity_axis(whole.axes[other].output);
      blocks.inner *= whole.axes[other].output;
      blocks.block *= whole.axes[other].input;
    }
  }

  Pooling plan;
  int axis;
  PositionBlocks blocks;
};

/// In forward order. At least one axis must have windows.
std::vector<Pass> passes_of(const Pooling& plan) {
  std::vector<Pass> passes;
  for (int axis = max_window_axes - 1; axis >= 0; --axis) {
    if (plan.axes[axis] != identity_axis(plan.axes[axis].input)) passes.emplace_back(plan, axis);
  }
  passes.back().plan.divisor = plan.divisor;
  return passes;
}

/// Room for `elements` values, and for their positions if there are any.
Planes between_passes(std::int64_t elements, DType dtype, Device device, const Tensor& positions) {
  return {Tensor::empty({elements}, dtype, device),
          positions.defined() ? Tensor::empty({elements}, positions.dtype(), device) : Tensor()};
}

void run_forward(Queue& queue, const Pass& pass, const Planes& from, const Planes& to) {
  if (suits_sliding(pass.plan, pass.axis))
    return slide_windows(queue, pass.plan, pass.axis, from, to);
  pool_windows(queue, pass.plan, from, to);
}

/// At stride 1, where all windows have one divisor, the gradient of a sliding sum is itself a
/// sliding sum.
void run_backward(Queue& queue, const Pass& pass, const Planes& from, const Planes& to) {
  const Pooling& plan = pass.plan;
  const WindowAxis& axis = plan.axes[pass.axis];
  const bool is_even = plan.kind == Kind::sum ||
                       (plan.kind == Kind::mean && (plan.count_padding || axis.padding == 0));
  if (!is_even || !suits_sliding(plan, pass.axis))
    return pool_windows_backward(queue, plan, pass.blocks, from, to);
  Pooling mirror{.kind = Kind::sum,
                 .axes = plan.axes,
                 .divisor = plan.kind == Kind::mean ? axis.kernel : plan.divisor};
  mirror.axes[pass.axis] = {.input = axis.output,
                            .kernel = axis.kernel,
                            .padding = axis.kernel - 1 - axis.padding,
                            .padding_after = axis.kernel - 1 - axis.padding_after,
                            .output = axis.input};
  slide_windows(queue, mirror, pass.axis, from, to);
}

bool goes_to_cudnn(const Pooling& plan, const Tensor& whole, const Tensor& pooled) {
  return pooling_engine() == PoolingEngine::cudnn && cudnn_can_pool(plan, whole, pooled);
}

}  // namespace

void CudaBackend::pool(const Pooling& plan, const Tensor& input, const Tensor& out,
                       const Tensor& positions) {
  if (out.numel() == 0) return;
  if (!positions.defined() && goes_to_cudnn(plan, input, out))
    return cudnn_pool(queue_, plan, input, out);
  if (is_global(plan)) return pool_globally(plan, input, out, positions);
  Planes from{input};
  const Planes result{out, positions};
  if (product_over_axes(max_taps, plan) <= max_single_pass_reads)
    return pool_windows(queue_, plan, from, result);

  const std::int64_t planes = out.numel() / plan.output_plane();
  const std::vector<Pass> passes = passes_of(plan);
  const auto outgrows_positions = [&](const Pass& pass) {
    return pass.plan.position_dtype(out.dtype()) > plan.position_dtype(out.dtype());
  };
  if (std::ranges::any_of(passes, outgrows_positions))
    return pool_windows(queue_, plan, from, result);
  // Partial sums are not rounded to 16 bits.
  const DType partial = plan.kind == Kind::max ? out.dtype() : widened(out.dtype());
  for (const Pass& pass : passes) {
    const Planes to = &pass == &passes.back() ? result
                                              : between_passes(planes * pass.plan.output_plane(),
                                                               partial, out.device(), positions);
    run_forward(queue_, pass, from, to);
    from = to;
  }
}

void CudaBackend::pool_backward(const Pooling& plan, const Tensor& gradient,
                                const Tensor& positions, const Tensor& out) {
  if (gradient.numel() == 0) return fill(out, 0);
  if (plan.kind != Kind::max) {
    if (goes_to_cudnn(plan, out, gradient)) return cudnn_pool_backward(queue_, plan, gradient, out);
    if (is_global(plan)) return pool_globally_backward(plan, gradient, out);
  }
  Planes from{gradient, positions};
  if (product_over_axes(max_windows, plan) <= max_single_pass_reads)
    return pool_windows_backward(queue_, plan, {}, from, {out});

  const std::int64_t planes = gradient.numel() / plan.output_plane();
  std::vector<Pass> passes = passes_of(plan);
  std::ranges::reverse(passes);
  for (const Pass& pass : passes) {
    const Planes to = &pass == &passes.back()
                          ? Planes{out}
                          : between_passes(planes * pass.plan.input_plane(), widened(out.dtype()),
                                           out.device(), positions);
    run_backward(queue_, pass, from, to);
    from = to;
  }
}

}  // namespace ember::detail::cuda
