#pragma once

// The activations as modules, for a Sequential. Each takes its function's options.

#include <cstdint>
#include <utility>

#include "framework/nn/module.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/softmax.hpp"

namespace ember::detail {

/// A module that calls `function(x, options)`, which may take over the buffer of a temporary.
template <auto function, class Options = Into>
struct Activation : HookedLayer {
  Activation() = default;
  explicit Activation(Options settings) : options(std::move(settings)) {}

  [[nodiscard]] Variable operator()(VariableOperand x) const {
    if (!has_hooks()) return function(std::move(x), options);
    return with_hooks([&](const Variable& in) { return function(in, options); }, x.variable());
  }

  Options options;
};

/// A module that calls `function(x)`.
template <auto function>
struct PlainActivation : HookedLayer {
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return function(in); }, x);
  }
};

/// A module that calls `function(x, dim)`.
template <Variable (*function)(const Variable&, std::int64_t)>
struct ActivationAlong : HookedLayer {
  explicit ActivationAlong(std::int64_t along = -1) : dim(along) {}

  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return function(in, dim); }, x);
  }

  std::int64_t dim;
};

}  // namespace ember::detail

namespace ember::nn {

// clang-format off
struct ReLU : detail::Activation<relu> {};
struct ReLU6 : detail::Activation<relu6> {};
struct Tanh : detail::Activation<ember::tanh> {};
struct Sigmoid : detail::Activation<sigmoid> {};
struct LogSigmoid : detail::Activation<logsigmoid> {};
struct SiLU : detail::Activation<silu> {};
struct LeakyReLU : detail::Activation<leaky_relu, LeakyReluOptions> { using Activation::Activation; };
struct ELU : detail::Activation<elu, EluOptions> { using Activation::Activation; };
struct GELU : detail::Activation<gelu, GeluOptions> { using Activation::Activation; };
struct Softplus : detail::Activation<softplus, SoftplusOptions> { using Activation::Activation; };
struct Hardtanh : detail::Activation<hardtanh, HardtanhOptions> { using Activation::Activation; };
struct Hardsigmoid : detail::PlainActivation<hardsigmoid> {};
struct Hardswish : detail::PlainActivation<hardswish> {};
struct Mish : detail::PlainActivation<mish> {};
struct SELU : detail::PlainActivation<selu> {};
struct Softmax : detail::ActivationAlong<softmax> { using ActivationAlong::ActivationAlong; };
struct LogSoftmax : detail::ActivationAlong<log_softmax> { using ActivationAlong::ActivationAlong; };
struct GLU : detail::ActivationAlong<glu> { using ActivationAlong::ActivationAlong; };
// clang-format on

/// The options of `PReLU`.
struct PReLUOptions {
  double init = 0.25;  ///< what the slopes start as
  Device device = {};
  DType dtype = DType::float32;
};

/// `prelu`, with one slope or one for each channel.
struct PReLU : detail::HookedLayer {
  explicit PReLU(std::int64_t num_parameters = 1, const PReLUOptions& options = {})
      : weight(parameter("weight",
                         full({num_parameters}, options.init, {options.dtype, options.device}))) {}

  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return prelu(in, weight); }, x);
  }

  Variable& weight;
};

}  // namespace ember::nn
