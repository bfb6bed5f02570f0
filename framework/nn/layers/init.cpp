#include "framework/nn/init.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/nn/skip_init.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/random.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::nn::init {

using namespace detail;

namespace {

const Tensor& checked_target(const char* operation, const Variable& x) {
  const Tensor& target = dense(operation, x);
  if (!is_floating(target.dtype())) refuse_non_floating(operation, target.dtype());
  check_writable(operation, target);
  return target;
}

/// For the initialisers that cannot give each rank its part of one result.
const Tensor& whole_target(const char* operation, const Variable& x) {
  const Tensor& target = checked_target(operation, x);
  if (target.shard() != nullptr)
    fail("{}: it cannot fill a sharded table; normal_ and uniform_ can", operation);
  return target;
}

/// In place of a draw under `SkipInit`. The generator moves on, so later draws are as without it.
void leave_unset(const Variable& x, Generator* generator) {
  (void)detail::generator_or_default(generator).next();
  const DetectAnomaly unwatched(false);
  x.detach().fill_(std::numeric_limits<double>::quiet_NaN());
}

void draw_into(const char* operation, const Variable& x, Distribution distribution,
               Generator* generator) {
  const Tensor& target = checked_target(operation, x);
  if (skips_init) return leave_unset(x, generator);
  if (const detail::Shard* shard = target.shard(); shard != nullptr && target.numel() > 0)
    distribution.first = shard->first_row() * (target.numel() / target.size(0));
  const Tensor drawn = target.is_contiguous() ? target : target.empty_like(target.dtype());
  backend_for(drawn).random(distribution, detail::generator_or_default(generator).next(), drawn);
  if (!target.is_contiguous()) copy_into(drawn, target);
  target.storage().bump_version();
}

/// Whether both ends, and the width between them, are finite in the dtype.
bool spans(DType dtype, double low, double high) {
  return dispatch_floating("uniform_", dtype, [=]<class T>() {
    return std::isfinite(Widened<T>{convert<T>(high)} - Widened<T>{convert<T>(low)});
  });
}

struct Fans {
  double in;
  double out;
};

/// They are at least 1, so that an empty weight needs no special case.
Fans fans_of(const char* operation, const Variable& x) {
  if (checked_target(operation, x).dim() < 2)
    fail("{}: expected a weight [out, in, ...], but got {}", operation, x.shape());
  const std::int64_t kernel = x.shape().slice(2, x.dim()).numel();
  const auto fan = [&, shape = value_of(x).tensor.unsharded_shape()](int dim) {
    return std::max(static_cast<double>(shape[dim] * kernel), 1.0);
  };
  return {fan(1), fan(0)};
}

double xavier_stddev(const char* operation, const Variable& x, double gain) {
  if (!(gain >= 0)) fail("{}: gain must be 0 or more, but is {}", operation, gain);
  const Fans fans = fans_of(operation, x);
  return gain * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_stddev(const char* operation, const Variable& x, const KaimingOptions& options) {
  const Fans fans = fans_of(operation, x);
  return calculate_gain(options.nonlinearity, options.a) /
         std::sqrt(options.mode == Fan::fan_in ? fans.in : fans.out);
}

void uniform_with_stddev(const Variable& x, double stddev, Generator* generator) {
  uniform_(x, -std::numbers::sqrt3 * stddev, std::numbers::sqrt3 * stddev, generator);
}

/// Standard normal numbers from `low` to `high`, by rejection. Where most would be rejected, the
/// candidates are uniform instead, over the part of the range whose density counts.
Variable truncated(const Shape& shape, double low, double high, const RandomOptions& options) {
  const bool is_wide =
      std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2) > 0.6;
  const double peak = std::clamp(0.0, low, high);
  const double reach = std::hypot(peak, 9);
  Variable result = zeros(shape, {options.dtype, options.device});
  Variable open = ones(shape, {DType::boolean, options.device});
  while (detail::holds(any(open))) {
    const Variable drawn =
        is_wide ? randn(shape, options)
                : std::max(low, -reach) +
                      rand(shape, options) * (std::min(high, reach) - std::max(low, -reach));
    const Variable is_rejected =
        is_wide ? logical_or(drawn<low, drawn> high)
                : rand(shape, options) > exp((peak - drawn) * (peak + drawn) / 2);
    result = where(open, drawn, result);
    open = logical_and(open, is_rejected);
  }
  return result;
}

/// Gram-Schmidt, half of the rows at a time, so that the work is in matrix products.
void orthonormalise(const Variable& rows) {
  if (rows.size(0) == 1) {
    rows /= vector_norm(rows);
    return;
  }
  const Variable first = rows.slice(0, 0, rows.size(0) / 2);
  const Variable rest = rows.slice(0, rows.size(0) / 2);
  orthonormalise(first);
  // The second pass takes away what rounding left of the first.
  for (int pass = 0; pass < 2; ++pass) rest -= matmul(matmul(rest, first.t()), first);
  orthonormalise(rest);
}

}  // namespace

void uniform_(const Variable& x, double low, double high, Generator* generator) {
  if (!(low <= high)) fail("uniform_: low must not exceed high, but they are {} and {}", low, high);
  if (const DType dtype = dense("uniform_", x).dtype(); !spans(dtype, low, high))
    fail("uniform_: the range from {} to {} is too wide for {}", low, high, dtype);
  draw_into("uniform_", x, {Distribution::Kind::uniform, low, high}, generator);
}

void normal_(const Variable& x, double mean, double stddev, Generator* generator) {
  if (!(stddev >= 0)) fail("normal_: stddev must be 0 or more, but is {}", stddev);
  draw_into("normal_", x, {Distribution::Kind::normal, mean, stddev}, generator);
}

void trunc_normal_(const Variable& x, double mean, double stddev, double low, double high,
                   Generator* generator) {
  (void)whole_target("trunc_normal_", x);
  if (!(stddev > 0 && std::isfinite(stddev) && std::isfinite(mean) && low < high)) {
    fail(
        "trunc_normal_: expected a finite mean, a positive stddev and low below high, but got {}, "
        "{}, {} and {}",
        mean, stddev, low, high);
  }
  if (skips_init) return leave_unset(x, generator);
  const Variable standard = truncated(x.shape(), (low - mean) / stddev, (high - mean) / stddev,
                                      {generator, DType::float64, x.device()});
  x.detach().copy_(clamp(standard * stddev + mean, low, high));
}

void constant_(const Variable& x, double value) {
  (void)checked_target("constant_", x);
  x.detach().fill_(value);
}

void eye_(const Variable& x) {
  if (whole_target("eye_", x).dim() != 2) fail("eye_: expected a matrix, but got {}", x.shape());
  x.detach().copy_(eye(x.size(0), x.size(1), {x.dtype(), x.device()}));
}

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + negative_slope * negative_slope));
    case Nonlinearity::selu: return 0.75;
    default: return 1;
  }
}

void xavier_uniform_(const Variable& x, double gain, Generator* generator) {
  uniform_with_stddev(x, xavier_stddev("xavier_uniform_", x, gain), generator);
}

void xavier_normal_(const Variable& x, double gain, Generator* generator) {
  normal_(x, 0, xavier_stddev("xavier_normal_", x, gain), generator);
}

void kaiming_uniform_(const Variable& x, const KaimingOptions& options) {
  uniform_with_stddev(x, kaiming_stddev("kaiming_uniform_", x, options), options.generator);
}

void kaiming_normal_(const Variable& x, const KaimingOptions& options) {
  normal_(x, 0, kaiming_stddev("kaiming_normal_", x, options), options.generator);
}

void orthogonal_(const Variable& x, double gain, Generator* generator) {
  (void)fans_of("orthogonal_", x);
  (void)whole_target("orthogonal_", x);
  if (x.numel() == 0) return;
  if (skips_init) return leave_unset(x, generator);
  const std::int64_t rows = x.size(0);
  const std::int64_t columns = x.numel() / rows;
  const NoGrad no_grad;
  const Variable wide = randn({std::min(rows, columns), std::max(rows, columns)},
                              {generator, DType::float64, x.device()});
  orthonormalise(wide);
  x.copy_(((rows <= columns ? wide : wide.t()) * gain).reshape(x.shape()));
}

}  // namespace ember::nn::init
