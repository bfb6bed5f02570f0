#include "framework/ops/ctc.hpp"

#include <limits>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/ctc.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/nn/composite_twin.hpp"
#include "framework/ops/nn/loss_reduction.hpp"
#include "framework/ops/pad.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {
namespace {
namespace alignment {

using namespace detail;
using V = const Variable&;

constexpr const char* operation = "ctc_loss";

// Checks

Tensor copied_integers(const char* role, V given, Device device) {
  const Tensor& tensor = dense(operation, given);
  if (is_floating(tensor.dtype()) || tensor.dtype() == DType::boolean)
    fail("{}: {} must hold integers, but is {}", operation, role, tensor.dtype());
  const Tensor copy = Tensor::empty(tensor.shape(), DType::int64, device);
  copy_into(tensor, copy);
  return reshaped(copy, {copy.numel()});
}

Tensor checked_lengths(const char* role, V given, const Tensor& log_probs, std::int64_t longest) {
  Tensor lengths = copied_integers(role, given, log_probs.device());
  if (given.dim() > 1 || lengths.numel() != log_probs.size(1)) {
    fail("{}: expected {} [{}], one for each sequence, but got {}", operation, role,
         log_probs.size(1), given.shape());
  }
  if (const auto bad = backend_for(lengths).find_bad_index(lengths, {.high = longest + 1})) {
    fail("{}: {} must be from 0 to {}, but that of sequence {} is {}", operation, role, longest,
         bad->position, bad->value);
  }
  return lengths;
}

/// Padding may hold anything, so only the labels where `counts` holds are checked.
void check_labels(V labels, V counts, std::int64_t classes, std::int64_t blank) {
  const Tensor used = contiguous(value_of(where(counts, labels, blank)).tensor);
  if (const auto bad = backend_for(used).find_bad_index(used, {.high = classes})) {
    fail("{}: target {} at position {} is outside the {} classes", operation, bad->value,
         bad->position, classes);
  }
  if (holds(any(logical_and(counts, labels == blank))))
    fail("{}: a target holds the class {}, which is the blank", operation, blank);
}

/// A plan with its integers alone, which are copies that nobody else can change.
Ctc checked_targets(const Tensor& log_probs, V targets, V input_lengths, V target_lengths,
                    std::int64_t blank) {
  const std::int64_t batch = log_probs.size(1);
  const Device device = log_probs.device();
  if (blank < 0 || blank >= log_probs.size(2))
    fail("{}: blank is {}, outside the {} classes", operation, blank, log_probs.size(2));
  check_same_device(operation, log_probs, dense(operation, targets));
  const bool is_padded = targets.dim() == 2;
  if (is_padded ? targets.size(0) != batch : targets.dim() != 1) {
    fail("{}: expected targets [{}, longest], or concatenated in one dimension, but got {}",
         operation, batch, targets.shape());
  }
  const std::int64_t longest = targets.size(-1);
  Ctc plan{.blank = blank,
           .log_probs = {},
           .labels = copied_integers("targets", targets, device),
           .starts = {},
           .input_lengths =
               checked_lengths("input_lengths", input_lengths, log_probs, log_probs.size(0)),
           .target_lengths = checked_lengths("target_lengths", target_lengths, log_probs, longest)};
  const Variable lengths(plan.target_lengths);
  if (!is_padded && !holds(sum(lengths) == longest)) {
    fail("{}: the target_lengths add up to {}, but the concatenated targets hold {} labels",
         operation, sum(lengths).item<std::int64_t>(), longest);
  }
  const Variable counts =
      arange(longest, {.device = device}) < (is_padded ? lengths.unsqueeze(1) : sum(lengths));
  check_labels(Variable(plan.labels).view(targets.shape()), counts, log_probs.size(2), blank);
  const Variable starts =
      is_padded ? arange(batch, {.device = device}) * longest : cumsum(lengths, 0) - lengths;
  plan.starts = contiguous(value_of(starts).tensor);
  return plan;
}

// The losses and their gradient

/// The kernel's recursion, in operations that can be differentiated again.
Variable composite_losses(V log_probs, const Ctc& targets) {
  constexpr double impossible = -1e30;  // -inf would give NaN derivatives
  const Variable lengths = Variable(targets.target_lengths).unsqueeze(1);
  const std::int64_t states = 2 * read_scalar(value_of(max(lengths)).tensor).to<std::int64_t>() + 1;
  const Variable state = arange(states, {.device = log_probs.device()});
  const auto shifted = [&](V rows, std::int64_t by, Scalar value) {
    return pad(rows, {by, 0}, {.value = value}).narrow(1, 0, states);
  };
  const Variable is_label = logical_and(remainder(state, 2) == 1, state < 2 * lengths);
  const Variable places =
      where(is_label, Variable(targets.starts).unsqueeze(1) + floor_divide(state, 2) + 1, 0);
  const Variable labels = pad(Variable(targets.labels), {1, 0}, {.value = targets.blank});
  const Variable classes = index_select(labels, 0, places.flatten()).view(places.shape());
  const Variable skips = classes != shifted(classes, 2, targets.blank);

  const std::int64_t frames = log_probs.size(0);
  const Variable is_inside = arange(frames, {.device = log_probs.device()}).view({frames, 1, 1}) <
                             Variable(targets.input_lengths).unsqueeze(1);
  const Variable emitted = gather(log_probs, 2, classes.expand({frames, classes.size(0), states}));
  const Variables emissions = unbind(clamp(where(is_inside, emitted, 0), impossible));
  Variable alpha = where(state == 0, zeros_like(emissions[0]), impossible);
  for (std::int64_t t = 0; t < frames; ++t) {
    const Variable arrivals = stack({alpha, shifted(alpha, 1, impossible),
                                     where(skips, shifted(alpha, 2, impossible), impossible)});
    alpha = where(is_inside[t], logsumexp(arrivals, 0) + emissions[t], alpha);
  }
  const Variable is_final = logical_or(state == 2 * lengths, state == 2 * lengths - 1);
  return -logsumexp(where(is_final, alpha, impossible), 1);
}

Variable gradient(V g, V log_probs, Ctc plan) {
  if (is_grad_enabled() && log_probs.numel() > 0) {
    return gradients_by_twin({g}, {true}, {log_probs}, [&](const Variables& own) {
      return composite_losses(own[0], plan);
    })[0];
  }
  plan.log_probs = contiguous(value_of(log_probs).tensor);
  plan.upstream = contiguous(value_of(g).tensor, log_probs.dtype());
  plan.gradient = filled(log_probs.shape(), 0, log_probs.dtype(), log_probs.device());
  backend_for(plan.gradient).ctc(plan);
  return Variable(plan.gradient);
}

Variable losses_of(V log_probs, const Ctc& targets) {
  const std::int64_t batch = log_probs.size(1);
  const Shape lattices{log_probs.size(0), 2 * targets.labels.numel() + batch};
  Ctc plan = targets;
  plan.log_probs = contiguous(value_of(log_probs).tensor);
  plan.losses = Tensor::empty({batch}, log_probs.dtype(), log_probs.device());
  plan.log_alpha = Tensor::empty({lattices.numel()}, log_probs.dtype(), log_probs.device());
  backend_for(plan.losses).ctc(plan);
  plan.log_probs = {};  // saved as a Variable instead, so that a change to it is noticed
  return record(operation, Variable(copied(plan.losses)),
                wrt(log_probs, gradient, log_probs, plan));
}

}  // namespace alignment
}  // namespace

Variable ctc_loss(const Variable& log_probs, const Variable& targets, const Variable& input_lengths,
                  const Variable& target_lengths, const CtcLossOptions& options) {
  using alignment::operation;
  const ProfileOperation profiled(operation);
  const DType dtype = detail::dense(operation, log_probs).dtype();
  if (!is_floating(dtype)) detail::refuse_non_floating(operation, dtype);
  const bool is_batched = log_probs.dim() == 3;
  if (!is_batched && log_probs.dim() != 2) {
    fail("{}: expected log_probs [frames, batch, classes] or [frames, classes], but got {}",
         operation, log_probs.shape());
  }
  const Variable x = detail::wide(is_batched ? log_probs : log_probs.unsqueeze(1));
  // A lone target may be padded too.
  const bool is_lone = !is_batched && detail::dense(operation, targets).dim() == 1;
  const auto checked = alignment::checked_targets(detail::value_of(x).tensor,
                                                  is_lone ? targets.unsqueeze(0) : targets,
                                                  input_lengths, target_lengths, options.blank);
  Variable losses = alignment::losses_of(x, checked);
  if (options.zero_infinity)
    losses = where(losses == std::numeric_limits<double>::infinity(), 0, losses);
  if (options.reduction == Reduction::mean)
    losses = losses / maximum(Variable(checked.target_lengths), 1);
  return detail::reduced(is_batched ? losses : losses.squeeze(0), options.reduction)
      .to(detail::autocast_wide(dtype));
}

}  // namespace ember
