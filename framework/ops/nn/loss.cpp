#include "framework/ops/loss.hpp"

#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/nn/loss_reduction.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/softmax.hpp"

namespace ember {
namespace {

using namespace detail;

constexpr const char* cross_entropy_name = "cross_entropy";

/// The options that are plain numbers.
struct Settings {
  Reduction reduction;
  std::int64_t ignored;
  double smoothing;
};

int class_dim(const Variable& input) { return input.dim() > 1 ? 1 : 0; }

/// One row for each item. The shape is spelled out, since either extent may be 0.
Variable as_rows(const Variable& x) {
  if (x.dim() == 2) return x;
  const int dim = class_dim(x);
  Dims order;
  for (int other = 0; other < x.dim(); ++other) {
    if (other != dim) order.push_back(other);
  }
  order.push_back(dim);
  return x.permute(order).reshape(
      {DimSet::only(dim).reduce(x.shape(), false).numel(), x.size(dim)});
}

/// Whether the items lie side by side in runs that fill vectors, as the pixels of images do. The
/// kernels then take the classes where they are.
bool lies_in_planes(const Tensor& x) {
  return x.dim() > 2 && x.numel() > 0 && x.stride(1) != 1 &&
         x.shape().slice(2, x.dim()).numel() >= 8;
}

/// One number for each class, shaped to multiply `x` [batch, classes, ...].
Variable by_class(const Variable& numbers, const Variable& x) {
  Shape shape = DimSet::all(x.dim()).reduce(x.shape(), true);
  shape[1] = x.size(1);
  return numbers.reshape(shape);
}

/// `weight * term`, but 0 where an infinite term has no weight.
Variable weighted(Operand weight, Operand term) {
  using V = const Variable&;
  return record("mul", Elementwise{"mul", Map::weighted}({&weight, &term}, {}),
                wrt(
                    weight, [](V g, V other) { return weighted(g, other); }, term),
                wrt(term, [](V g, V other) { return weighted(other, g); }, weight));
}

/// Checks a score for each class and the classes' weights. Returns the shape without the classes.
Shape checked_items(const char* operation, const Variable& input, const Variable& target,
                    const Variable& weight) {
  const Tensor& x = dense(operation, input);
  check_same_device(operation, x, dense(operation, target));
  if (!is_floating(x.dtype())) refuse_non_floating(operation, x.dtype());
  if (x.dim() == 0)
    fail("{}: expected an input [classes] or [batch, classes, ...], but got []", operation);
  if (const std::int64_t classes = x.size(class_dim(input)); weight.defined()) {
    check_same_device(operation, x, dense(operation, weight));
    if (weight.shape() != Shape{classes} || !is_floating(weight.dtype())) {
      fail("{}: expected a weight of {} floats, one for each class, but got {} {}", operation,
           classes, weight.dtype(), weight.shape());
    }
  }
  return DimSet::only(class_dim(input)).reduce(x.shape(), false);
}

// Class indices

void check_indices(const char* operation, const Tensor& indices, std::int64_t classes,
                   std::int64_t ignored) {
  const IndexRule rule{.high = classes, .exempt = ignored};
  if (const auto bad = backend_for(indices).find_bad_index(indices, rule)) {
    fail("{}: target {} at position {} is outside the {} classes", operation, bad->value,
         bad->position, classes);
  }
}

CrossEntropy cross_entropy_plan(const Settings& settings, const Variable& targets,
                                const Variable& weight, const Tensor& saved_stats) {
  using enum CrossEntropy::Kind;
  const Reduction reduction = settings.reduction;
  return {.kind = reduction == Reduction::none   ? each
                  : reduction == Reduction::mean ? mean
                                                 : sum,
          .targets = contiguous(value_of(targets).tensor, DType::int64),
          .weights = weight.defined() ? contiguous(value_of(weight).tensor, saved_stats.dtype())
                                      : Tensor(),
          .ignored = settings.ignored,
          .smoothing = settings.smoothing,
          .saved_stats = saved_stats};
}

/// The gradient of the logits, in operations that can be differentiated again.
Variable composite_gradient(const Variable& g, const Variable& logits, const Variable& targets,
                            const Variable& weight, const Settings& settings) {
  const std::int64_t classes = logits.size(1);
  const Variable column =
      targets.to(DType::int64).reshape(DimSet::only(1).reduce(logits.shape(), true));
  const Variable counts = ne(column, settings.ignored);
  const Variable weights =
      (weight.defined() ? counts * by_class(weight, logits) : counts).to(logits.dtype());
  const Variable own =
      eq(column, by_class(Variable(iota_tensor(classes, logits.device())), logits)) * weights;
  const Variable shares = own * (1 - settings.smoothing) +
                          weights * (settings.smoothing / static_cast<double>(classes));
  const Variable probabilities = softmax(where(counts, logits, 0), 1);
  const Variable of_logits = probabilities * sum(shares, 1, {.keepdim = true}) - shares;
  switch (settings.reduction) {
    case Reduction::none: return where(counts, g.reshape(column.shape()), 0) * of_logits;
    case Reduction::sum: return where(counts, g, 0) * of_logits;
    default: return where(counts, g / where(any(counts), sum(own), 1), 0) * of_logits;
  }
}

Variable gradient(const Variable& g, const Variable& logits, const Variable& targets,
                  const Variable& weight, const Settings& settings, const Tensor& saved_stats) {
  if (is_grad_enabled()) return composite_gradient(g, logits, targets, weight, settings);
  const Tensor x = contiguous(value_of(logits).tensor);
  Tensor result = x.empty_like(x.dtype());
  backend_for(x).cross_entropy(cross_entropy_plan(settings, targets, weight, saved_stats), x,
                               contiguous(value_of(g).tensor, saved_stats.dtype()), result);
  return Variable(std::move(result));
}

Variable against_indices(const Variable& logits, const Variable& targets,
                         const CrossEntropyOptions& options) {
  const Variable& weight = options.weight;
  if (weight.defined() && weight.requires_grad() && is_grad_enabled()) {
    fail("{}: with class indices, weight cannot have a gradient; detach it", cross_entropy_name);
  }
  const Tensor x = contiguous(value_of(logits).tensor);
  const Settings settings{options.reduction, options.ignore_index, options.label_smoothing};
  const Tensor saved_stats = Tensor::empty({CrossEntropy::saved_stats_size(targets.numel())},
                                           widened(x.dtype()), x.device());
  const CrossEntropy plan = cross_entropy_plan(settings, targets, weight, saved_stats);
  check_indices(cross_entropy_name, plan.targets, x.size(1), settings.ignored);

  const Shape shape = settings.reduction == Reduction::none ? Shape{targets.numel()} : Shape{};
  const Tensor loss = Tensor::empty(shape, saved_stats.dtype(), x.device());
  backend_for(x).cross_entropy(plan, x, {}, loss);
  return record(cross_entropy_name, Variable(converted(loss, autocast_wide(logits.dtype()))),
                wrt(logits, gradient, logits, targets, weight, settings, saved_stats));
}

// Probabilities

Variable against_probabilities(const Variable& logits, Variable shares,
                               const CrossEntropyOptions& options) {
  if (options.ignore_index >= 0) {
    fail("{}: ignore_index is {}, but the target holds probabilities, not class indices",
         cross_entropy_name, options.ignore_index);
  }
  if (options.label_smoothing > 0 || options.weight.defined())
    shares = shares.to(autocast_wide(shares.dtype()));
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    shares = std::move(shares) * (1 - smoothing) + smoothing / static_cast<double>(logits.size(1));
  }
  if (options.weight.defined()) shares = std::move(shares) * by_class(options.weight, logits);
  return reduced(-sum(weighted(shares, log_softmax(logits, 1)), 1), options.reduction);
}

// Losses of each element

/// Checks the arguments of an elementwise loss, and returns the dtype of its result.
DType checked_pair(const char* operation, const Variable& input, const Variable& target) {
  check_same_device(operation, dense(operation, input), dense(operation, target));
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) refuse_non_floating(operation, dtype);
  return autocast_wide(dtype);
}

void check_broadcast(const char* operation, const Variable& input, const Variable& target) {
  if (input.shape() == target.shape()) return;
  const Shape shape = broadcast_shapes(operation, input.shape(), target.shape());
  warn_once(fmt::format("{} {} {}", operation, input.dim(), target.dim()),
            fmt::format("{}: the input {} and the target {} differ in shape, and are broadcast to "
                        "{}; reshape one, or expand it if that is meant",
                        operation, to_string(input.shape()), to_string(target.shape()),
                        to_string(shape)));
}

/// Reduces `loss(input, target)`. 16-bit floats are widened, since a square may overflow where the
/// mean does not.
template <class Loss>
Variable loss_of_difference(const char* operation, const Variable& input, const Variable& target,
                            Reduction reduction, Loss loss) {
  const ProfileOperation profiled(operation);
  const DType dtype = checked_pair(operation, input, target);
  check_broadcast(operation, input, target);
  return reduced(loss(input.to(widened(dtype)), target.to(widened(dtype))), reduction).to(dtype);
}

void check_element_weight(const char* operation, const char* option, const Variable& weight,
                          const Variable& input) {
  if (!weight.defined()) return;
  check_same_device(operation, value_of(input).tensor, dense(operation, weight));
  if (!broadcasts_to(weight.shape(), input.shape())) {
    fail("{}: {} of shape {} does not broadcast to the input {}", operation, option, weight.shape(),
         input.shape());
  }
}

void check_same_shape(const char* operation, const Variable& input, const Variable& target) {
  if (target.shape() != input.shape()) {
    fail("{}: expected a target of the input's shape {}, but got {}", operation, input.shape(),
         target.shape());
  }
}

Variable absolute_error(Operand x, Operand y) { return abs(std::move(x) - std::move(y)); }

Variable huber(VariableOperand input, VariableOperand target, double delta, double divisor) {
  const auto rule = [delta](const Variable& g, const Variable& x, const Variable& y, double over) {
    return clamp(x - y, -delta, delta) / over * g;
  };
  return record(
      "huber_loss", Elementwise{"huber_loss", Map::huber}({&input, &target}, {}, {delta, divisor}),
      wrt(input, rule, input, target, divisor), wrt(target, rule, input, target, -divisor));
}

/// The losses of `binary_cross_entropy_with_logits`. `pos_weight` is a Variable, or the number 1.
Variable logistic_losses(const char* operation, Operand logits, Operand target,
                         Operand pos_weight) {
  using V = const Variable&;
  const auto by_logits = [](V g, V x, V y, const Operand& w) {
    return ((1 - y) * sigmoid(x) - sigmoid(-x) * y * w) * g;
  };
  const auto by_target = [](V g, V x, const Operand& w) {
    return weighted(g, w.is_number() ? -x : logsigmoid(-x) - weighted(w, logsigmoid(x)));
  };
  const auto by_weight = [](V g, V x, V y) { return -weighted(g * y, logsigmoid(x)); };
  return record(
      operation, Elementwise{operation, Map::logistic_loss}({&logits, &target, &pos_weight}, {}),
      wrt(logits, by_logits, logits, target, pos_weight),
      wrt(target, by_target, logits, pos_weight), wrt(pos_weight, by_weight, logits, target));
}

/// The losses of `binary_cross_entropy`. Their gradient stays finite at 0 and 1, as in PyTorch.
Variable bce_losses(const Variable& x, const Variable& y) {
  using V = const Variable&;
  const auto log_yes = [](V p) { return clamp(log(p), -100); };
  const auto log_no = [](V p) { return clamp(log1p(-p), -100); };
  return record("binary_cross_entropy",
                (y.detach() - 1) * log_no(x.detach()) - y.detach() * log_yes(x.detach()),
                wrt(
                    x, [](V g, V p, V t) { return g * (p - t) / clamp(p * (1 - p), 1e-12); }, x, y),
                wrt(y, [=](V g, V p) { return g * (log_no(p) - log_yes(p)); }, x));
}

}  // namespace

Variable cross_entropy(const Variable& input, const Variable& target,
                       const CrossEntropyOptions& options) {
  const ProfileOperation profiled("cross_entropy");
  const Shape items = checked_items(cross_entropy_name, input, target, options.weight);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("{}: label_smoothing must be from 0 to 1, but is {}", cross_entropy_name,
         options.label_smoothing);
  }
  const Tensor& x = value_of(input).tensor;
  const Tensor& wanted = value_of(target).tensor;
  const bool has_indices = !is_floating(wanted.dtype());
  if (wanted.dtype() == DType::boolean || wanted.shape() != (has_indices ? items : x.shape())) {
    fail(
        "{}: for logits {}, expected a target of class indices {} or probabilities {}, but got {} "
        "{}",
        cross_entropy_name, x.shape(), items, x.shape(), wanted.dtype(), wanted.shape());
  }
  const auto arranged = [&](const Variable& all) { return lies_in_planes(x) ? all : as_rows(all); };
  Variable loss = has_indices ? against_indices(arranged(input), target, options)
                              : against_probabilities(arranged(input), arranged(target), options);
  return options.reduction == Reduction::none && x.dim() != 2 ? loss.reshape(items) : loss;
}

Variable nll_loss(const Variable& input, const Variable& target, const NllLossOptions& options) {
  constexpr const char* operation = "nll_loss";
  const ProfileOperation profiled(operation);
  const Shape items = checked_items(operation, input, target, options.weight);
  if (is_floating(target.dtype()) || target.dtype() == DType::boolean || target.shape() != items) {
    fail("{}: for an input {}, expected a target of class indices {}, but got {} {}", operation,
         input.shape(), items, target.dtype(), target.shape());
  }
  const int dim = class_dim(input);
  const Variable indices(contiguous(value_of(target).tensor, DType::int64));
  check_indices(operation, value_of(indices).tensor, input.size(dim), options.ignore_index);

  const Variable counts = ne(indices, options.ignore_index);
  const Variable classes = where(counts, indices, 0);
  const Variable picked = gather(input, dim, classes.unsqueeze(dim)).squeeze(dim);
  Variable losses = where(counts, -picked.to(widened(input.dtype())), 0);
  Variable weights = counts;
  if (options.weight.defined()) {
    weights = where(
        counts,
        index_select(options.weight, 0, classes.flatten()).reshape(items).to(losses.dtype()), 0);
    losses = weighted(weights, losses);
  }
  const DType dtype = autocast_wide(input.dtype());
  if (options.reduction == Reduction::mean) return (sum(losses) / sum(weights)).to(dtype);
  return reduced(losses, options.reduction).to(dtype);
}

Variable binary_cross_entropy_with_logits(const Variable& input, const Variable& target,
                                          const BinaryCrossEntropyWithLogitsOptions& options) {
  constexpr const char* operation = "binary_cross_entropy_with_logits";
  const ProfileOperation profiled(operation);
  const DType dtype = checked_pair(operation, input, target);
  check_same_shape(operation, input, target);
  check_element_weight(operation, "weight", options.weight, input);
  check_element_weight(operation, "pos_weight", options.pos_weight, input);

  const Variable x = input.to(widened(dtype));
  const Variable y = target.to(x.dtype());
  Variable losses = logistic_losses(operation, x, y,
                                    options.pos_weight.defined() ? Operand(options.pos_weight) : 1);
  if (options.weight.defined()) losses = weighted(options.weight, losses);
  return reduced(losses, options.reduction).to(dtype);
}

Variable binary_cross_entropy(const Variable& input, const Variable& target,
                              const BinaryCrossEntropyOptions& options) {
  constexpr const char* operation = "binary_cross_entropy";
  const ProfileOperation profiled(operation);
  const DType dtype = checked_pair(operation, input, target);
  check_same_shape(operation, input, target);
  check_element_weight(operation, "weight", options.weight, input);
  const auto are_probabilities = [](const Variable& x) {
    return holds(all(logical_and(x >= 0, x <= 1)));
  };
  if (!are_probabilities(target)) fail("{}: the target must hold numbers from 0 to 1", operation);
  if (!are_probabilities(input)) {
    fail("{}: the input must hold probabilities from 0 to 1; for logits, call {}_with_logits",
         operation, operation);
  }
  Variable losses = bce_losses(input.to(widened(dtype)), target.to(widened(dtype)));
  if (options.weight.defined()) losses = losses * options.weight;
  return reduced(losses, options.reduction).to(dtype);
}

Variable mse_loss(const Variable& input, const Variable& target, const LossOptions& options) {
  return loss_of_difference("mse_loss", input, target, options.reduction, [](Operand x, Operand y) {
    return square(std::move(x) - std::move(y));
  });
}

Variable l1_loss(const Variable& input, const Variable& target, const LossOptions& options) {
  return loss_of_difference("l1_loss", input, target, options.reduction, absolute_error);
}

Variable huber_loss(const Variable& input, const Variable& target,
                    const HuberLossOptions& options) {
  const double delta = options.delta;
  if (!(delta > 0)) fail("huber_loss: delta must be positive, but is {}", delta);
  return loss_of_difference(
      "huber_loss", input, target, options.reduction,
      [&](const Variable& x, const Variable& y) { return huber(x, y, delta, 1); });
}

Variable smooth_l1_loss(const Variable& input, const Variable& target,
                        const SmoothL1LossOptions& options) {
  const double beta = options.beta;
  if (!(beta >= 0)) fail("smooth_l1_loss: beta must be 0 or more, but is {}", beta);
  return loss_of_difference("smooth_l1_loss", input, target, options.reduction,
                            [&](const Variable& x, const Variable& y) {
                              return beta == 0 ? absolute_error(x, y) : huber(x, y, beta, beta);
                            });
}

Variable kl_div(const Variable& input, const Variable& target, const KlDivOptions& options) {
  const ProfileOperation profiled("kl_div");
  const DType dtype = checked_pair("kl_div", input, target);
  check_broadcast("kl_div", input, target);
  const Variable x = input.to(widened(dtype));
  const Variable y = target.to(x.dtype());
  const Variable shares = options.log_target ? exp(y) : y;
  const Variable is_absent = shares == 0;
  const Variable logs = options.log_target ? y : log(where(is_absent, 1, y));
  const Variable losses = shares * where(is_absent, 0, logs - x);
  switch (options.reduction) {
    case KlReduction::none: return losses.to(dtype);
    case KlReduction::mean: return mean(losses).to(dtype);
    case KlReduction::sum: return sum(losses).to(dtype);
    default: return (sum(losses) / (input.dim() == 0 ? 1 : input.size(0))).to(dtype);
  }
}

}  // namespace ember
