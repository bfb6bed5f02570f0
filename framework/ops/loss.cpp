#include "framework/ops/loss.hpp"

#include "framework/autograd/record.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/softmax.hpp"

namespace ember {
namespace {

using namespace detail;

constexpr const char* name = "cross_entropy";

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

void check_options(const Tensor& input, std::int64_t classes, const CrossEntropyOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("{}: label_smoothing must be from 0 to 1, but is {}", name, options.label_smoothing);
  }
  if (!options.weight.defined()) return;
  const Tensor& weight = dense(name, options.weight);
  check_same_device(name, input, weight);
  if (weight.shape() != Shape{classes} || !is_floating(weight.dtype())) {
    fail("{}: expected a weight of {} floats, one for each class, but got {} {}", name, classes,
         weight.dtype(), weight.shape());
  }
}

// Class indices

void check_indices(const Tensor& indices, std::int64_t classes, std::int64_t ignored) {
  const IndexRule rule{.high = classes, .exempt = ignored};
  if (const auto bad = backend_for(indices).find_bad_index(indices, rule)) {
    fail("{}: target {} at position {} is outside the {} classes", name, bad->value, bad->position,
         classes);
  }
}

CrossEntropy plan_for(const Settings& settings, const Variable& targets, const Variable& weight,
                      const Tensor& memo) {
  using enum CrossEntropy::Kind;
  const Reduction reduction = settings.reduction;
  return {.kind = reduction == Reduction::none   ? each
                  : reduction == Reduction::mean ? mean
                                                 : sum,
          .targets = packed(value_of(targets).tensor, DType::int64),
          .weights = weight.defined() ? packed(value_of(weight).tensor, memo.dtype()) : Tensor(),
          .ignored = settings.ignored,
          .smoothing = settings.smoothing,
          .memo = memo};
}

/// The gradient of the logits, in operations that can be differentiated again.
Variable composite_gradient(const Variable& g, const Variable& logits, const Variable& targets,
                            const Variable& weight, const Settings& settings) {
  const std::int64_t classes = logits.size(1);
  const Variable column = targets.to(DType::int64).reshape({logits.size(0), 1});
  const Variable counts = ne(column, settings.ignored);
  const Variable weights = (weight.defined() ? counts * weight : counts).to(logits.dtype());
  const Variable own = eq(column, Variable(counting(classes, logits.device()))) * weights;
  const Variable shares = own * (1 - settings.smoothing) +
                          weights * (settings.smoothing / static_cast<double>(classes));
  const Variable probabilities = softmax(where(counts, logits, 0), 1);
  const Variable slope = probabilities * sum(shares, 1, {.keepdim = true}) - shares;
  switch (settings.reduction) {
    case Reduction::none: return where(counts, g.unsqueeze(1), 0) * slope;
    case Reduction::sum: return where(counts, g, 0) * slope;
    default: return where(counts, g / where(any(counts), sum(own), 1), 0) * slope;
  }
}

Variable gradient(const Variable& g, const Variable& logits, const Variable& targets,
                  const Variable& weight, const Settings& settings, const Tensor& memo) {
  if (is_grad_enabled()) return composite_gradient(g, logits, targets, weight, settings);
  const Tensor x = packed(value_of(logits).tensor, memo.dtype());
  Tensor result = x.empty_like(x.dtype());
  backend_for(x).cross_entropy(plan_for(settings, targets, weight, memo), x,
                               packed(value_of(g).tensor, x.dtype()), result);
  return Variable(std::move(result));
}

Variable against_indices(const Variable& logits, const Variable& targets,
                         const CrossEntropyOptions& options) {
  const Variable& weight = options.weight;
  if (weight.defined() && weight.requires_grad() && is_grad_enabled()) {
    fail("{}: with class indices, weight cannot have a gradient; detach it", name);
  }
  const Tensor x = packed(value_of(logits).tensor, widened(logits.dtype()));
  const Settings settings{options.reduction, options.ignore_index, options.label_smoothing};
  const Tensor memo = Tensor::empty({CrossEntropy::memo_size(x.size(0))}, x.dtype(), x.device());
  const CrossEntropy plan = plan_for(settings, targets, weight, memo);
  check_indices(plan.targets, x.size(1), settings.ignored);

  const Shape shape = settings.reduction == Reduction::none ? Shape{x.size(0)} : Shape{};
  const Tensor loss = Tensor::empty(shape, x.dtype(), x.device());
  backend_for(x).cross_entropy(plan, x, {}, loss);
  return record(name, Variable(converted(loss, logits.dtype())),
                wrt(logits, gradient, logits, targets, weight, settings, memo));
}

// Probabilities

Variable against_probabilities(const Variable& logits, Variable shares,
                               const CrossEntropyOptions& options) {
  if (options.ignore_index >= 0) {
    fail("{}: ignore_index is {}, but the target holds probabilities, not class indices", name,
         options.ignore_index);
  }
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    shares = shares * (1 - smoothing) + smoothing / static_cast<double>(logits.size(1));
  }
  if (options.weight.defined()) shares = shares * options.weight;
  const Variable losses = -sum(shares * log_softmax(logits, 1), 1);
  if (options.reduction == Reduction::none) return losses;
  return options.reduction == Reduction::mean ? mean(losses) : sum(losses);
}

}  // namespace

Variable cross_entropy(const Variable& input, const Variable& target,
                       const CrossEntropyOptions& options) {
  const ProfileOperation profiled("cross_entropy");
  const Tensor& x = dense(name, input);
  const Tensor& wanted = dense(name, target);
  check_same_device(name, x, wanted);
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  if (x.dim() == 0)
    fail("{}: expected logits [classes] or [batch, classes, ...], but got []", name);
  check_options(x, x.size(class_dim(input)), options);

  const Shape items = DimSet::only(class_dim(input)).reduce(x.shape(), false);
  const bool has_indices = !is_floating(wanted.dtype());
  if (wanted.dtype() == DType::boolean || wanted.shape() != (has_indices ? items : x.shape())) {
    fail(
        "{}: for logits {}, expected a target of class indices {} or probabilities {}, but got {} "
        "{}",
        name, x.shape(), items, x.shape(), wanted.dtype(), wanted.shape());
  }
  Variable loss = has_indices ? against_indices(as_rows(input), target, options)
                              : against_probabilities(as_rows(input), as_rows(target), options);
  return options.reduction == Reduction::none && x.dim() != 2 ? loss.reshape(items) : loss;
}

}  // namespace ember
