#include "framework/optim/algorithms.hpp"

#include <cmath>

#include "framework/backend/update.hpp"
#include "framework/core/fail.hpp"

namespace ember::optim {

using detail::check_option;
using detail::UpdateRule;
using Kind = UpdateRule::Kind;

namespace {

double gradient_sign(bool maximize) { return maximize ? -1 : 1; }

/// Adds the weight decay of SGD and the Adagrads.
UpdateRule with_decay(UpdateRule rule, double weight_decay, bool lazy) {
  if (lazy) {
    rule.shrink = 1 - rule.lr * weight_decay;
    rule.lazy_shrink = true;
  } else {
    rule.weight_decay = weight_decay;
  }
  return rule;
}

void check_adagrad(const char* name, const AdagradOptions& options) {
  check_option(name, "lr_decay", options.lr_decay);
  check_option(name, "weight_decay", options.weight_decay);
  check_option(name, "initial_accumulator_value", options.initial_accumulator_value);
  check_option(name, "eps", options.eps);
}

UpdateRule adagrad_rule(Kind kind, const AdagradOptions& options, double lr, std::int64_t step) {
  return with_decay({.kind = kind,
                     .lr = lr / (1 + static_cast<double>(step - 1) * options.lr_decay),
                     .gradient_sign = gradient_sign(options.maximize),
                     .eps = options.eps},
                    options.weight_decay, options.lazy_decay);
}

template <class Options>
void check_adam(const char* name, const Options& options) {
  check_option(name, "the first beta", options.betas.first, 1);
  check_option(name, "the second beta", options.betas.second, 1);
  check_option(name, "eps", options.eps);
  check_option(name, "weight_decay", options.weight_decay);
}

/// Adam's step without weight decay.
template <class Options>
UpdateRule adam_rule(bool amsgrad, const Options& options, double lr, std::int64_t step) {
  const auto [beta1, beta2] = options.betas;
  const auto steps = static_cast<double>(step);
  return {.kind = amsgrad ? Kind::amsgrad : Kind::adam,
          .lr = lr / (1 - std::pow(beta1, steps)),
          .gradient_sign = gradient_sign(options.maximize),
          .momentum = beta1,
          .dampening = beta1,
          .beta2 = beta2,
          .root_scale = 1 / std::sqrt(1 - std::pow(beta2, steps)),
          .eps = options.eps};
}

}  // namespace

SGD::SGD(const Variables& parameters, const Options& options)
    : Optimizer("SGD", parameters, options.lr), options_(options) {
  check_option("SGD", "momentum", options.momentum);
  check_option("SGD", "dampening", options.dampening);
  check_option("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD: nesterov needs momentum and no dampening, but they are {} and {}", options.momentum,
         options.dampening);
  }
}

UpdateRule SGD::rule(std::int64_t step) const {
  const double dampening = step == 1 ? 0 : options_.dampening;  // the buffer starts as the gradient
  return with_decay({.kind = options_.momentum == 0 ? Kind::sgd : Kind::sgd_momentum,
                     .lr = lr(),
                     .gradient_sign = gradient_sign(options_.maximize),
                     .momentum = options_.momentum,
                     .dampening = dampening,
                     .nesterov = options_.nesterov},
                    options_.weight_decay, options_.lazy_decay);
}

Adagrad::Adagrad(const Variables& parameters, const Options& options)
    : Optimizer("Adagrad", parameters, options.lr), options_(options) {
  check_adagrad("Adagrad", options);
}

UpdateRule Adagrad::rule(std::int64_t step) const {
  return adagrad_rule(Kind::adagrad, options_, lr(), step);
}

RowwiseAdagrad::RowwiseAdagrad(const Variables& parameters, const Options& options)
    : Optimizer("RowwiseAdagrad", parameters, options.lr), options_(options) {
  check_adagrad("RowwiseAdagrad", options);
}

UpdateRule RowwiseAdagrad::rule(std::int64_t step) const {
  return adagrad_rule(Kind::rowwise_adagrad, options_, lr(), step);
}

RMSprop::RMSprop(const Variables& parameters, const Options& options)
    : Optimizer("RMSprop", parameters, options.lr), options_(options) {
  check_option("RMSprop", "alpha", options.alpha, 1);
  check_option("RMSprop", "eps", options.eps);
  check_option("RMSprop", "weight_decay", options.weight_decay);
  check_option("RMSprop", "momentum", options.momentum);
}

UpdateRule RMSprop::rule(std::int64_t /*step*/) const {
  const bool has_momentum = options_.momentum != 0;
  const Kind plain = has_momentum ? Kind::rmsprop_momentum : Kind::rmsprop;
  const Kind centered = has_momentum ? Kind::centered_rmsprop_momentum : Kind::centered_rmsprop;
  return {.kind = options_.centered ? centered : plain,
          .lr = lr(),
          .gradient_sign = gradient_sign(options_.maximize),
          .weight_decay = options_.weight_decay,
          .momentum = options_.momentum,
          .beta2 = options_.alpha,
          .eps = options_.eps};
}

Adam::Adam(const Variables& parameters, const Options& options)
    : Optimizer("Adam", parameters, options.lr), options_(options) {
  check_adam("Adam", options);
}

UpdateRule Adam::rule(std::int64_t step) const {
  UpdateRule result = adam_rule(options_.amsgrad, options_, lr(), step);
  result.weight_decay = options_.weight_decay;
  return result;
}

AdamW::AdamW(const Variables& parameters, const Options& options)
    : Optimizer("AdamW", parameters, options.lr), options_(options) {
  check_adam("AdamW", options);
}

UpdateRule AdamW::rule(std::int64_t step) const {
  UpdateRule result = adam_rule(options_.amsgrad, options_, lr(), step);
  result.shrink = 1 - lr() * options_.weight_decay;
  return result;
}

SparseAdam::SparseAdam(const Variables& parameters, const Options& options)
    : Optimizer("SparseAdam", parameters, options.lr), options_(options) {
  check_adam("SparseAdam", options);
}

UpdateRule SparseAdam::rule(std::int64_t step) const {
  UpdateRule result = adam_rule(false, options_, lr(), step);
  result.eps *= result.root_scale;  // as if it were added before the bias correction
  result.shrink = 1 - lr() * options_.weight_decay;
  return result;
}

}  // namespace ember::optim
