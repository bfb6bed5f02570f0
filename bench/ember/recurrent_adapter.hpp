#pragma once

// Ember's side of the recurrent workloads.

#include <memory>

#include "adapter.hpp"

namespace bench {

/// One layer as a function, from weight_ih, weight_hh, bias_ih and bias_hh.
inline auto batch_first_lstm(const Tensors& parameters) {
  const auto lstm = std::make_shared<ember::nn::LSTM>(
      parameters[0].size(1), parameters[1].size(1),
      ember::nn::RecurrentOptions{.batch_first = true, .device = chosen_device});
  const ember::nn::LSTM::Weights& weights = lstm->all_weights()[0];
  weights.weight_ih = parameters[0];
  weights.weight_hh = parameters[1];
  weights.bias_ih = parameters[2];
  weights.bias_hh = parameters[3];
  return [=](const Tensor& x) { return (*lstm)(x).output; };
}

}  // namespace bench
