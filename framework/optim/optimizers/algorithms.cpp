#include "framework/optim/algorithms.hpp"

#include <cmath>

#include "framework/backend/plans/update.hpp"

namespace ember::optim {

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

UpdateRule adagrad_rule(Kind kind, const AdagradOptions& options, std::int64_t step) {
  return with_decay({.kind = kind,
                     .lr = options.lr / (1 + static_cast<double>(step - 1) * options.lr_decay),
                     .gradient_sign = gradient_sign(options.maximize),
                     .eps = options.eps},
                    options.weight_decay, options.lazy_decay);
}

struct BiasCorrections {
  double beta1 = 0;
  double beta2 = 0;
  std::int64_t step = 0;
  double mean_share = 0;
  double root_scale = 0;
};

/// The powers take longer than the step of a small parameter, and the next one mostly has the same.
BiasCorrections bias_corrections(double beta1, double beta2, std::int64_t step) {
  constinit thread_local BiasCorrections last;
  if (last.step != step || last.beta1 != beta1 || last.beta2 != beta2) {
    const auto steps = static_cast<double>(step);
    last = {beta1, beta2, step, 1 - std::pow(beta1, steps),
            1 / std::sqrt(1 - std::pow(beta2, steps))};
  }
  return last;
}

/// Adam's step without weight decay.
template <class Options>
UpdateRule adam_rule(bool amsgrad, const Options& options, std::int64_t step) {
  const auto [beta1, beta2] = options.betas;
  const BiasCorrections corrections = bias_corrections(beta1, beta2, step);
  return {.kind = amsgrad ? Kind::amsgrad : Kind::adam,
          .lr = options.lr / corrections.mean_share,
          .gradient_sign = gradient_sign(options.maximize),
          .momentum = beta1,
          .dampening = beta1,
          .beta2 = beta2,
          .root_scale = corrections.root_scale,
          .eps = options.eps};
}

}  // namespace

UpdateRule SGD::rule(std::size_t group, std::int64_t step) const {
  const Options& own = options(group);
  const double dampening = step == 1 ? 0 : own.dampening;  // the buffer starts as the gradient
  return with_decay({.kind = own.momentum == 0 ? Kind::sgd : Kind::sgd_momentum,
                     .lr = own.lr,
                     .gradient_sign = gradient_sign(own.maximize),
                     .momentum = own.momentum,
                     .dampening = dampening,
                     .nesterov = own.nesterov},
                    own.weight_decay, own.lazy_decay);
}

UpdateRule Adagrad::rule(std::size_t group, std::int64_t step) const {
  return adagrad_rule(Kind::adagrad, options(group), step);
}

UpdateRule RowwiseAdagrad::rule(std::size_t group, std::int64_t step) const {
  return adagrad_rule(Kind::rowwise_adagrad, options(group), step);
}

UpdateRule RMSprop::rule(std::size_t group, std::int64_t /*step*/) const {
  const Options& own = options(group);
  const bool has_momentum = own.momentum != 0;
  const Kind plain = has_momentum ? Kind::rmsprop_momentum : Kind::rmsprop;
  const Kind centered = has_momentum ? Kind::centered_rmsprop_momentum : Kind::centered_rmsprop;
  return {.kind = own.centered ? centered : plain,
          .lr = own.lr,
          .gradient_sign = gradient_sign(own.maximize),
          .weight_decay = own.weight_decay,
          .momentum = own.momentum,
          .beta2 = own.alpha,
          .eps = own.eps};
}

UpdateRule Adam::rule(std::size_t group, std::int64_t step) const {
  const Options& own = options(group);
  UpdateRule result = adam_rule(own.amsgrad, own, step);
  result.weight_decay = own.weight_decay;
  return result;
}

UpdateRule AdamW::rule(std::size_t group, std::int64_t step) const {
  const Options& own = options(group);
  UpdateRule result = adam_rule(own.amsgrad, own, step);
  result.shrink = 1 - own.lr * own.weight_decay;
  return result;
}

UpdateRule SparseAdam::rule(std::size_t group, std::int64_t step) const {
  const Options& own = options(group);
  UpdateRule result = adam_rule(false, own, step);
  result.eps *= result.root_scale;  // as if it were added before the bias correction
  result.shrink = 1 - own.lr * own.weight_decay;
  return result;
}

}  // namespace ember::optim
