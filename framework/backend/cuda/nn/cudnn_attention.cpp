// Which attention goes to cuDNN's flash attention, and the forms in which it takes its tensors.

#include <algorithm>
#include <bit>
#include <cmath>

#include "framework/backend/cuda/nn/cudnn_frontend.hpp"
#include "framework/backend/gpu_settings.hpp"
#include "framework/core/tensor/slabs.hpp"

namespace ember::detail::cuda {
namespace {

/// cuDNN compiles a kernel for each shape, which takes about a second. So it gets only lengths that
/// are multiples of this, and never the single query of a decoding step.
constexpr std::int64_t length_multiple = 64;
/// Batch and heads may each become a grid's y or z.
constexpr std::int64_t most_heads = 65535;

bool hides_keys(const Attention& plan) {
  return plan.settings.causal_offset.value_or(plan.key.size(-2)) < plan.key.size(-2) - 1;
}

/// cuDNN's backward has no float32.
bool is_dtype_for_cudnn(DType dtype, bool is_backward) {
  return size_of(dtype) == 2 || (dtype == DType::float32 && allow_tf32() && !is_backward);
}

/// cuDNN's dropout draws other numbers. With a mask a query may see no key, and cuDNN does not say
/// what that gives; nor what a scale does that is not positive.
bool computes_alike(const Attention& plan) {
  const AttentionSettings& settings = plan.settings;
  const auto scale = static_cast<float>(settings.scale);
  return settings.dropout.p == 0 && !plan.mask.defined() && std::isnormal(scale) && scale > 0 &&
         (!hides_keys(plan) || settings.causal_offset == plan.key.size(-2) - plan.query.size(-2));
}

bool has_sizes_for_cudnn(const Attention& plan) {
  return std::ranges::all_of(
      std::array{&plan.query, &plan.key, &plan.value, &plan.out}, [](const Tensor* tensor) {
        const std::int64_t width = tensor->size(-1);
        return tensor->size(-2) % length_multiple == 0 && width > 0 && width % 8 == 0 &&
               width <= 256 && tensor->numel() <= cudnn_limit;
      });
}

/// Views tensors [..., length, width] as [batch, heads, length, width].
class HeadFolding {
 public:
  /// The heads are the last batch dimension or, as with grouped queries, the last two: whichever
  /// takes fewer copies.
  explicit HeadFolding(std::span<const Tensor> tensors)
      : first_head_dim_(std::max(tensors[0].dim() - 3, 0)) {
    const auto views = [&] {
      return std::ranges::count_if(tensors, [&](const Tensor& x) { return view(x).defined(); });
    };
    const auto with_one = views();
    if (first_head_dim_ == 0 || with_one == std::ssize(tensors)) return;
    --first_head_dim_;
    if (views() <= with_one) ++first_head_dim_;
  }

  [[nodiscard]] Shape shape_of(const Tensor& tensor) const {
    const Shape& shape = tensor.shape();
    return {shape.slice(0, first_head_dim_).numel(),
            shape.slice(first_head_dim_, shape.size() - 2).numel(), shape[-2], shape[-1]};
  }

  /// Undefined unless every row starts at a multiple of 16 bytes, and at a place of its own.
  [[nodiscard]] Tensor view(const Tensor& tensor) const {
    const std::optional<Layout> layout = tensor.layout().reshape(shape_of(tensor));
    if (!layout || layout->overlaps_itself() || layout->reach() > cudnn_limit ||
        reinterpret_cast<std::uintptr_t>(tensor.address()) % 16 != 0)
      return {};
    for (int dim = 0; dim < 3; ++dim) {
      const std::int64_t bytes = layout->strides[dim] * size_of(tensor.dtype());
      if (layout->shape[dim] > 1 && (bytes == 0 || bytes % 16 != 0)) return {};
    }
    return tensor.view(*layout);
  }

  [[nodiscard]] Tensor input(const Tensor& tensor) const {
    const Tensor in_place = view(tensor);
    return in_place.defined() ? in_place : view(copied(tensor));
  }

  /// `deliver` completes it.
  [[nodiscard]] Tensor output(const Tensor& tensor) const {
    const Tensor in_place = view(tensor);
    return in_place.defined() ? in_place
                              : Tensor::empty(shape_of(tensor), tensor.dtype(), tensor.device());
  }

  static void deliver(const Tensor& folded, const Tensor& to) {
    if (!folded.shares_storage(to)) copy_into(reshaped(folded, to.shape()), to);
  }

  [[nodiscard]] bool fits_grid(const Tensor& query) const {
    const Shape shape = shape_of(query);
    return std::max(shape[0], shape[1]) <= most_heads;
  }

 private:
  int first_head_dim_;
};

/// cuDNN also reads the strides of dimensions of extent 1, which in Ember may be anything.
Layout with_usual_strides(Layout layout) {
  auto& [shape, strides, offset] = layout;
  strides[3] = 1;
  if (shape[1] == 1) strides[1] = shape[2] * strides[2];
  if (shape[0] == 1) strides[0] = std::max(shape[1] * strides[1], shape[2] * strides[2]);
  return layout;
}

/// `operands` are in the order of `AttentionGraph::Operand`.
bool run_attention(Queue& queue, const Attention& plan, std::span<const Tensor> operands) {
  AttentionGraph graph{
      plan.query.dtype(), static_cast<float>(plan.settings.scale), hides_keys(plan), {}};
  std::vector<std::int64_t> numbers{static_cast<std::int64_t>(graph.dtype),
                                    std::bit_cast<std::int32_t>(graph.scale),
                                    graph.is_causal ? 1 : 0};
  std::vector<void*> pointers;
  for (const Tensor& operand : operands) {
    const Layout& layout = graph.operands.emplace_back(with_usual_strides(operand.layout()));
    numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
    numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
    pointers.push_back(operand.bytes());
  }
  return run_graph(
      queue, {GraphKind::attention, std::move(numbers), 2 * usual_workspace_room},
      [&](cudnnHandle_t handle, std::int64_t room) { return plan_attention(handle, graph, room); },
      pointers);
}

/// [..., queries, 1]. cuDNN gets a packed copy: before 9.26 its backward ignores these strides.
Tensor saved_logsumexp(const Attention& plan) {
  const int rank = plan.saved_stats.dim();
  return plan.saved_stats.narrow(rank - 2, 0, 1).transpose(rank - 2, rank - 1);
}

bool flash_forward(Queue& queue, const Attention& plan) {
  std::array operands{plan.query, plan.key, plan.value, plan.out, Tensor()};
  auto& [query, key, value, out, logsumexp] = operands;
  if (const int dim = key.dim() - 3; dim >= 0 && key.stride(dim) == 0 && value.stride(dim) == 0) {
    key = key.narrow(dim, 0, 1);  // cuDNN shares a head among consecutive queries' heads
    value = value.narrow(dim, 0, 1);
  }
  const HeadFolding folding({operands.data(), AttentionGraph::logsumexp});
  if (!folding.fits_grid(query)) return false;
  for (Tensor* tensor : {&query, &key, &value}) *tensor = folding.input(*tensor);
  out = folding.output(out);
  const Tensor saved = saved_logsumexp(plan);
  logsumexp = Tensor::empty(folding.shape_of(saved), saved.dtype(), saved.device());
  if (!run_attention(queue, plan, operands)) return false;
  HeadFolding::deliver(out, plan.out);
  HeadFolding::deliver(logsumexp, saved);
  return true;
}

bool flash_backward(Queue& queue, const Attention& plan, const AttentionGradients& gradients) {
  // To be deterministic it keeps the scores' gradients, in 16 bits and in whole tiles. So that the
  // workspace stays bounded, heads take turns.
  const std::int64_t bytes_per_head = std::int64_t{2} * 128 * 128 *
                                      ceil_div(plan.query.size(-2), 128) *
                                      ceil_div(plan.key.size(-2), 128);
  if (bytes_per_head > usual_workspace_room) return false;

  // Each head wants its own gradients, so keys and values that heads share are copied out.
  std::vector operands{plan.query,         plan.key,        plan.value,    plan.out,
                       gradients.upstream, gradients.query, gradients.key, gradients.value};
  const HeadFolding folding(operands);
  if (!folding.fits_grid(plan.query)) return false;
  for (int i = 0; i < std::ssize(operands); ++i)
    operands[i] = i < 5 ? folding.input(operands[i]) : folding.output(operands[i]);
  const Tensor saved = saved_logsumexp(plan);
  operands.insert(operands.begin() + AttentionGraph::logsumexp,
                  reshaped(copied(saved), folding.shape_of(saved)));

  bool succeeds = true;
  const Shape heads = operands[0].shape().slice(0, 2);
  for_each_slab(heads, usual_workspace_room / bytes_per_head, [&](const Slab& slab) {
    std::vector<Tensor> parts = operands;
    for (Tensor& part : parts) part = slab.of(part);
    succeeds = succeeds && run_attention(queue, plan, parts);
  });
  if (!succeeds) return false;
  HeadFolding::deliver(operands[AttentionGraph::query_gradient], gradients.query);
  HeadFolding::deliver(operands[AttentionGraph::key_gradient], gradients.key);
  HeadFolding::deliver(operands[AttentionGraph::value_gradient], gradients.value);
  return true;
}

}  // namespace

bool cudnn_attend(Queue& queue, const Attention& plan, const AttentionGradients* gradients) {
  const bool is_backward = gradients != nullptr;
  if (!is_dtype_for_cudnn(plan.query.dtype(), is_backward) || plan.query.size(-2) < length_multiple)
    return false;
  if (computes_alike(plan) && has_sizes_for_cudnn(plan) && has_cudnn_attention() &&
      (is_backward ? flash_backward(queue, plan, *gradients) : flash_forward(queue, plan)))
    return true;
  note_fallback("attention", plan.query, plan.key);
  return false;
}

}  // namespace ember::detail::cuda
