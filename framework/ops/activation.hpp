#pragma once

#include <cstdint>

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

/// The true distribution function, or its approximation by `tanh`.
enum class GeluForm : std::uint8_t { exact, tanh };

/// The options of `gelu`.
struct GeluOptions {
  GeluForm approximate = GeluForm::exact;
  Variable out = {};
};

/// The options of `leaky_relu`.
struct LeakyReluOptions {
  double negative_slope = 0.01;
  Variable out = {};
};

/// The options of `elu`.
struct EluOptions {
  double alpha = 1;
  Variable out = {};
};

/// The options of `softplus`.
struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;  ///< where `beta * x` exceeds it, the result is `x`
  Variable out = {};
};

/// The options of `hardtanh`.
struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
};

/// `max(x, 0)`.
Variable relu(VariableOperand x, const Into& into = {});
/// `min(max(x, 0), 6)`.
Variable relu6(VariableOperand x, const Into& into = {});
/// `x` above zero, else `negative_slope * x`.
Variable leaky_relu(VariableOperand x, const LeakyReluOptions& options = {});
/// `x` above zero, else `alpha * (exp(x) - 1)`.
Variable elu(VariableOperand x, const EluOptions& options = {});
/// The hyperbolic tangent.
Variable tanh(VariableOperand x, const Into& into = {});
/// `1 / (1 + exp(-x))`.
Variable sigmoid(VariableOperand x, const Into& into = {});
/// `log(sigmoid(x))`, accurate in both tails.
Variable logsigmoid(VariableOperand x, const Into& into = {});
/// `x * sigmoid(x)`.
Variable silu(VariableOperand x, const Into& into = {});
/// `x` times the standard normal distribution function at `x`.
Variable gelu(VariableOperand x, const GeluOptions& options = {});
/// `log(1 + exp(beta * x)) / beta`.
Variable softplus(VariableOperand x, const SoftplusOptions& options = {});
/// `x` limited to the two bounds.
[[nodiscard]] Variable hardtanh(VariableOperand x, const HardtanhOptions& options = {});
/// `relu6(x + 3) / 6`.
[[nodiscard]] Variable hardsigmoid(const Variable& x);
/// `x * hardsigmoid(x)`.
[[nodiscard]] Variable hardswish(const Variable& x);
/// `x * tanh(softplus(x))`.
[[nodiscard]] Variable mish(const Variable& x);
/// `elu`, with the constants that keep a mean of 0 and a variance of 1.
[[nodiscard]] Variable selu(const Variable& x);
/// `leaky_relu` with learned slopes: one, or one for each channel in dimension 1.
[[nodiscard]] Variable prelu(const Variable& x, const Variable& weight);
/// The first half of `x` along `dim`, times the sigmoid of the second.
[[nodiscard]] Variable glu(const Variable& x, std::int64_t dim = -1);

}  // namespace ember
