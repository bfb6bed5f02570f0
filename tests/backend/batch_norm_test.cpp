// Batch norm of images against a plain loop, where a channel's planes are summed in uneven parts.

#include <doctest/doctest.h>

#include <cmath>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "tests/support/layouts.hpp"

namespace ember::test {
namespace {

using namespace detail;

TEST_CASE("batch norm agrees with a plain loop on many small planes") {
  constexpr std::int64_t channels = 3;
  Dice dice(1);
  const auto draw = [&](const Shape& shape) {
    const Tensor tensor = Tensor::empty(shape, DType::float64);
    for (std::int64_t i = 0; i < tensor.numel(); ++i) tensor.data<double>()[i] = dice.below(999);
    return tensor;
  };
  for (const Shape& shape : {Shape{150, channels, 4}, {65, channels, 19}, {11, channels, 1001}}) {
    INFO(shape);
    const Normalization plan{Normalization::Kind::batch, channels,        0, draw(shape), {}, {},
                             draw({channels}),           draw({channels})};
    const NormalizationGradients gradients{draw(shape), draw(shape), draw({2, channels})};
    const Tensor out = draw(shape);
    backend_for(out).normalize(plan, out);
    backend_for(out).normalize_backward(plan, gradients);

    const double* x = plan.input.data<double>();
    const double* g = gradients.upstream.data<double>();
    const std::int64_t inner = shape[2], size = shape[0] * inner;
    const auto is_near = [](double found, double expected) {
      return std::abs(found - expected) <= 1e-9;
    };
    for (std::int64_t c = 0; c < channels; ++c) {
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (std::int64_t i = 0; i < size; ++i)
          sum += term((i / inner * channels + c) * inner + i % inner);
        return sum / static_cast<double>(size);
      };
      const double mean = mean_of([&](auto i) { return x[i]; });
      const double spread = std::sqrt(mean_of([&](auto i) { return std::pow(x[i] - mean, 2); }));
      const auto x_hat = [&](std::int64_t i) { return (x[i] - mean) / spread; };
      const double of_weight = mean_of([&](auto i) { return g[i] * x_hat(i); });
      const double of_bias = mean_of([&](auto i) { return g[i]; });
      const double* affine = gradients.affine.data<double>();
      CHECK(is_near(affine[c] / static_cast<double>(size), of_weight));
      CHECK(is_near(affine[channels + c] / static_cast<double>(size), of_bias));
      CHECK(mean_of([&](auto i) { return is_near(out.data<double>()[i], x_hat(i)); }) == 1);
      CHECK(mean_of([&](auto i) {
              return is_near(gradients.input.data<double>()[i],
                             (g[i] - of_bias - x_hat(i) * of_weight) / spread);
            }) == 1);
    }
  }
}

}  // namespace
}  // namespace ember::test
