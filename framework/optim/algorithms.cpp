#include "framework/optim/algorithms.hpp"

#include <cmath>

#include "framework/backend/update.hpp"
#include "framework/core/fail.hpp"

namespace ember::optim {

using detail::UpdateRule;
using Kind = UpdateRule::Kind;

SGD::SGD(const Variables& parameters, const Options& options)
    : Optimizer("SGD", parameters, options.lr), options_(options) {
  check_option("momentum", options.momentum);
  check_option("dampening", options.dampening);
  check_option("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD: nesterov needs momentum and no dampening, but they are {} and {}", options.momentum,
         options.dampening);
  }
}

UpdateRule SGD::rule(std::int64_t step) const {
  return {.kind = options_.momentum == 0 ? Kind::sgd : Kind::sgd_momentum,
          .lr = lr(),
          .gradient_sign = options_.maximize ? -1.0 : 1.0,
          .weight_decay = options_.weight_decay,
          .momentum = options_.momentum,
          .dampening = step == 1 ? 0 : options_.dampening,  // the buffer starts as the gradient
          .nesterov = options_.nesterov};
}

Adagrad::Adagrad(const Variables& parameters, const Options& options)
    : Optimizer("Adagrad", parameters, options.lr), options_(options) {
  check_option("lr_decay", options.lr_decay);
  check_option("weight_decay", options.weight_decay);
  check_option("initial_accumulator_value", options.initial_accumulator_value);
  check_option("eps", options.eps);
}

UpdateRule Adagrad::rule(std::int64_t step) const {
  return {.kind = Kind::adagrad,
          .lr = lr() / (1 + static_cast<double>(step - 1) * options_.lr_decay),
          .gradient_sign = options_.maximize ? -1.0 : 1.0,
          .weight_decay = options_.weight_decay,
          .eps = options_.eps};
}

Adam::Adam(const Variables& parameters, const Options& options)
    : Optimizer("Adam", parameters, options.lr), options_(options) {
  check_option("the first beta", options.betas.first, 1);
  check_option("the second beta", options.betas.second, 1);
  check_option("eps", options.eps);
  check_option("weight_decay", options.weight_decay);
}

UpdateRule Adam::rule(std::int64_t step) const {
  const auto [beta1, beta2] = options_.betas;
  const auto steps = static_cast<double>(step);
  return {.kind = options_.amsgrad ? Kind::amsgrad : Kind::adam,
          .lr = lr() / (1 - std::pow(beta1, steps)),
          .gradient_sign = options_.maximize ? -1.0 : 1.0,
          .weight_decay = options_.weight_decay,
          .momentum = beta1,
          .dampening = beta1,
          .beta2 = beta2,
          .root_scale = 1 / std::sqrt(1 - std::pow(beta2, steps)),
          .eps = options_.eps};
}

}  // namespace ember::optim
