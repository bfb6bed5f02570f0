#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

/// Leaves an absent option at the library's default, which the cases thereby check.
#define READ(field) options.field = a.get("options." #field, options.field)

template <class Optimizer, class Options>
Variable take_steps(Arguments& a, const Options& options) {
  // The argument itself must stay as it is, so the steps move a copy.
  Variable parameter = a["parameter"].clone();
  parameter.requires_grad_();
  Optimizer optimizer({parameter}, options);
  for (const Variable& gradient : a.get<Variables>("gradients")) {
    parameter.set_grad(gradient);
    optimizer.step();
  }
  return parameter.detach();
}

Variable sgd(Arguments& a) {
  optim::SGDOptions options;
  READ(lr);
  READ(momentum);
  READ(weight_decay);
  READ(nesterov);
  return take_steps<optim::SGD>(a, options);
}

template <class Optimizer>
Variable adagrad(Arguments& a) {
  optim::AdagradOptions options;
  READ(lr);
  READ(weight_decay);
  READ(eps);
  return take_steps<Optimizer>(a, options);
}

Variable rmsprop(Arguments& a) {
  optim::RMSpropOptions options;
  READ(lr);
  READ(alpha);
  READ(eps);
  READ(weight_decay);
  READ(momentum);
  READ(centered);
  return take_steps<optim::RMSprop>(a, options);
}

template <class Optimizer>
Variable adam(Arguments& a) {
  typename Optimizer::Options options;
  READ(lr);
  if (a.has("options.betas")) {
    const auto betas = a.get<std::vector<double>>("options.betas");
    options.betas = {betas.at(0), betas.at(1)};
  }
  READ(eps);
  READ(weight_decay);
  if constexpr (requires { options.amsgrad; }) READ(amsgrad);
  return take_steps<Optimizer>(a, options);
}

Variable optimize(Arguments& a) {
  return a.choice<Variable (*)(Arguments&)>("optimizer",
                                            {{"SGD", sgd},
                                             {"Adagrad", adagrad<optim::Adagrad>},
                                             {"RowwiseAdagrad", adagrad<optim::RowwiseAdagrad>},
                                             {"RMSprop", rmsprop},
                                             {"Adam", adam<optim::Adam>},
                                             {"AdamW", adam<optim::AdamW>},
                                             {"SparseAdam", adam<optim::SparseAdam>}})(a);
}

const Family optimizers(Family::without_out, {{"optimize", optimize}});

}  // namespace
}  // namespace conformance
