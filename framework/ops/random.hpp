#pragma once

// Random Variables. One seed gives the same numbers for any number of threads.

#include <cstdint>
#include <optional>

#include "framework/core/random.hpp"
#include "framework/ops/creation.hpp"

namespace ember {

/// The options of the functions that make a random Variable.
struct RandomOptions {
  Generator* generator = nullptr;  ///< null for the default generator
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

/// The options of a draw that has only a generator to choose.
struct SampleOptions {
  Generator* generator = nullptr;
};

/// The options of `multinomial`.
struct MultinomialOptions {
  bool replacement = false;  ///< a category may be drawn again
  Generator* generator = nullptr;
};

/// The options of `gumbel_softmax`.
struct GumbelSoftmaxOptions {
  double tau = 1;     ///< the temperature: the lower, the nearer a sample is to one-hot
  bool hard = false;  ///< give one-hot samples, with the gradient of the soft ones
  std::int64_t dim = -1;
  Generator* generator = nullptr;
};

/// Uniform in [0, 1).
[[nodiscard]] Variable rand(const Shape& shape, const RandomOptions& options = {});
/// Standard normal.
[[nodiscard]] Variable randn(const Shape& shape, const RandomOptions& options = {});
/// Uniform integers in [low, high); int64 by default.
[[nodiscard]] Variable randint(std::int64_t low, std::int64_t high, const Shape& shape,
                               const RandomOptions& options = {});
/// The int64 numbers 0 to `count - 1` in random order.
[[nodiscard]] Variable randperm(std::int64_t count, const RandomOptions& options = {});

/// With the shape of `x`, and by default its dtype and device.
[[nodiscard]] Variable rand_like(const Variable& x, const RandomOptions& options = {});
[[nodiscard]] Variable randn_like(const Variable& x, const RandomOptions& options = {});
[[nodiscard]] Variable randint_like(const Variable& x, std::int64_t low, std::int64_t high,
                                    const RandomOptions& options = {});

/// 1 with each of the probabilities, else 0, in their dtype. It carries no gradient.
[[nodiscard]] Variable bernoulli(const Variable& probabilities, const SampleOptions& options = {});
/// int64 categories in the order of drawing, for `weights` [categories] or for each row of
/// [rows, categories]. The weights need not sum to 1, and one of 0 is never drawn.
[[nodiscard]] Variable multinomial(const Variable& weights, std::int64_t num_samples,
                                   const MultinomialOptions& options = {});
/// A differentiable sample of the categories along `dim`: the softmax of `(logits + noise) / tau`,
/// for noise from the Gumbel distribution.
[[nodiscard]] Variable gumbel_softmax(const Variable& logits,
                                      const GumbelSoftmaxOptions& options = {});

namespace detail {

/// The generator that an option names, or the default one for null.
[[nodiscard]] inline Generator& generator_or_default(Generator* generator) {
  return generator != nullptr ? *generator : default_generator();
}

}  // namespace detail
}  // namespace ember
