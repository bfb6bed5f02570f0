#pragma once

// Initialisers. Each fills a float Variable in place, off the tape. A null generator is the default
// one.

#include <cstdint>

#include "framework/autograd/variable.hpp"
#include "framework/core/random.hpp"

namespace ember::nn::init {

/// Uniform in [low, high).
void uniform_(const Variable& x, double low = 0, double high = 1, Generator* generator = nullptr);
/// Normal.
void normal_(const Variable& x, double mean = 0, double stddev = 1, Generator* generator = nullptr);
/// Normal, but only values from `low` to `high`. The bounds are not in standard deviations.
void trunc_normal_(const Variable& x, double mean = 0, double stddev = 1, double low = -2,
                   double high = 2, Generator* generator = nullptr);

/// One value everywhere.
void constant_(const Variable& x, double value);
inline void zeros_(const Variable& x) { constant_(x, 0); }
inline void ones_(const Variable& x) { constant_(x, 1); }
/// The identity matrix.
void eye_(const Variable& x);

/// What follows a layer. `linear` also stands for convolutions.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// The factor on a weight's standard deviation that makes up for the nonlinearity.
[[nodiscard]] double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

// The rest take a weight [out, in, kernel...]. Its fans are `in` and `out` times the kernel's size.

/// With a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
void xavier_uniform_(const Variable& x, double gain = 1, Generator* generator = nullptr);
void xavier_normal_(const Variable& x, double gain = 1, Generator* generator = nullptr);

/// Whether the variance is kept on the way forward, or on the way back.
enum class Fan : bool { fan_in, fan_out };

/// The options of `kaiming_uniform_` and `kaiming_normal_`.
struct KaimingOptions {
  double a = 0;  ///< the negative slope of `leaky_relu`
  Fan mode = Fan::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
  Generator* generator = nullptr;
};

/// With a standard deviation of `gain / sqrt(fan)`.
void kaiming_uniform_(const Variable& x, const KaimingOptions& options = {});
void kaiming_normal_(const Variable& x, const KaimingOptions& options = {});

/// As a matrix [out, rest], orthonormal rows or, if they are fewer, columns, times `gain`.
void orthogonal_(const Variable& x, double gain = 1, Generator* generator = nullptr);

}  // namespace ember::nn::init
