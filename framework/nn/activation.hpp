#pragma once

// The activations as modules, for a Sequential.

#include <utility>

#include "framework/nn/module.hpp"
#include "framework/ops/activation.hpp"

namespace ember::nn {

struct ReLU : Module {
  [[nodiscard]] Variable operator()(VariableOperand x) const { return relu(std::move(x)); }
};

struct Tanh : Module {
  [[nodiscard]] Variable operator()(VariableOperand x) const { return tanh(std::move(x)); }
};

struct Sigmoid : Module {
  [[nodiscard]] Variable operator()(VariableOperand x) const { return sigmoid(std::move(x)); }
};

}  // namespace ember::nn
