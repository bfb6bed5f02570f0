#pragma once

// The activations as modules, for a Sequential. Each takes its function's options.

#include <cstdint>
#include <utility>

#include "framework/nn/module.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/softmax.hpp"

namespace ember::nn {

/// A module that calls `function(x, options)`, which may take over the buffer of a temporary.
template <auto function, class Options = Into>
struct Activation : Module {
  Activation() = default;
  explicit Activation(Options settings) : options(std::move(settings)) {}

  [[nodiscard]] Variable operator()(VariableOperand x) const {
    return function(std::move(x), options);
  }

  Options options;
};

/// A module that calls `function(x)`.
template <auto function>
struct PlainActivation : Module {
  [[nodiscard]] Variable operator()(const Variable& x) const { return function(x); }
};

/// A module that calls `function(x, dim)`.
template <Variable (*function)(const Variable&, std::int64_t)>
struct ActivationAlong : Module {
  explicit ActivationAlong(std::int64_t along = -1) : dim(along) {}

  [[nodiscard]] Variable operator()(const Variable& x) const { return function(x, dim); }

  std::int64_t dim;
};

// clang-format off
struct ReLU : Activation<relu> {};
struct ReLU6 : Activation<relu6> {};
struct Tanh : Activation<ember::tanh> {};
struct Sigmoid : Activation<sigmoid> {};
struct LogSigmoid : Activation<logsigmoid> {};
struct SiLU : Activation<silu> {};
struct LeakyReLU : Activation<leaky_relu, LeakyReluOptions> { using Activation::Activation; };
struct ELU : Activation<elu, EluOptions> { using Activation::Activation; };
struct GELU : Activation<gelu, GeluOptions> { using Activation::Activation; };
struct Softplus : Activation<softplus, SoftplusOptions> { using Activation::Activation; };
struct Hardtanh : Activation<hardtanh, HardtanhOptions> { using Activation::Activation; };
struct Hardsigmoid : PlainActivation<hardsigmoid> {};
struct Hardswish : PlainActivation<hardswish> {};
struct Mish : PlainActivation<mish> {};
struct SELU : PlainActivation<selu> {};
struct Softmax : ActivationAlong<softmax> { using ActivationAlong::ActivationAlong; };
struct LogSoftmax : ActivationAlong<log_softmax> { using ActivationAlong::ActivationAlong; };
struct GLU : ActivationAlong<glu> { using ActivationAlong::ActivationAlong; };
// clang-format on

struct PReLUOptions {
  double init = 0.25;  ///< what the slopes start as
  Device device = {};
  DType dtype = DType::float32;
};

/// `prelu`, with one slope or one for each channel.
struct PReLU : Module {
  explicit PReLU(std::int64_t slopes = 1, const PReLUOptions& options = {})
      : weight(parameter("weight", full({slopes}, options.init, {options.dtype, options.device}))) {
  }

  [[nodiscard]] Variable operator()(const Variable& x) const { return prelu(x, weight); }

  Variable& weight;
};

}  // namespace ember::nn
