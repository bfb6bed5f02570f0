#include "framework/ops/random.hpp"

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember {

using namespace detail;

namespace {

using Kind = Distribution::Kind;

Variable draw(const char* operation, const Distribution& distribution, const Shape& shape,
              const RandomOptions& options) {
  const ProfileOperation profiled(operation);
  const bool whole = distribution.kind == Kind::integer;
  const DType dtype = options.dtype.value_or(whole ? DType::int64 : DType::float32);
  if (!whole && !is_floating(dtype)) refuse_non_floating(operation, dtype);
  Variable result = new_leaf(operation, shape, {dtype, options.device, options.requires_grad});
  Generator& generator = generator_or_default(options.generator);
  backend_for(result.device()).random(distribution, generator.next(), value_of(result).tensor);
  return result;
}

/// Whether `dtype` holds every integer from 0 to `value` exactly.
bool counts_to(DType dtype, std::int64_t value) {
  const auto within = [value](int bits) {
    return value >= -(std::int64_t{1} << bits) && value <= std::int64_t{1} << bits;
  };
  switch (dtype) {
    case DType::boolean: return value == 0 || value == 1;
    case DType::bfloat16: return within(8);
    case DType::float16: return within(11);
    case DType::float32: return within(24);
    case DType::float64: return within(53);
    default: return Scalar(value).fits(dtype);
  }
}

RandomOptions like(const Variable& x, const RandomOptions& options) {
  return {options.generator, options.dtype.value_or(x.dtype()), options.device.value_or(x.device()),
          options.requires_grad};
}

}  // namespace

Variable rand(const Shape& shape, const RandomOptions& options) {
  return draw("rand", {Kind::uniform, 0, 1}, shape, options);
}

Variable randn(const Shape& shape, const RandomOptions& options) {
  return draw("randn", {Kind::normal, 0, 1}, shape, options);
}

Variable randint(std::int64_t low, std::int64_t high, const Shape& shape,
                 const RandomOptions& options) {
  if (low >= high) fail("randint: low must be below high, but they are {} and {}", low, high);
  if (const DType dtype = options.dtype.value_or(DType::int64);
      !counts_to(dtype, low) || !counts_to(dtype, high - 1)) {
    fail("randint: [{}, {}) is outside the integers that {} holds exactly", low, high, dtype);
  }
  return draw("randint", {Kind::integer, low, high}, shape, options);
}

Variable randperm(std::int64_t count, const RandomOptions& options) {
  const ProfileOperation profiled("randperm");
  const DType dtype = options.dtype.value_or(DType::int64);
  if (count < 0 || (count > 0 && !counts_to(dtype, count - 1)))
    fail("randperm: cannot shuffle {} numbers of {}", count, dtype);
  // The order that sorts random keys. With 62 bits, ties are too rare to bias it.
  constexpr std::int64_t keys = std::int64_t{1} << 62;
  const Variable drawn = draw("randperm", {Kind::integer, 0, keys}, {1, count},
                              {.generator = options.generator, .device = options.device});
  const Variable order(
      backend_for(drawn.device()).group(value_of(drawn).tensor, {keys}, skip_nothing).order);
  Variable result = order.to(dtype);
  if (options.requires_grad) result.requires_grad_();
  return result;
}

Variable rand_like(const Variable& x, const RandomOptions& options) {
  return rand(x.shape(), like(x, options));
}

Variable randn_like(const Variable& x, const RandomOptions& options) {
  return randn(x.shape(), like(x, options));
}

Variable randint_like(const Variable& x, std::int64_t low, std::int64_t high,
                      const RandomOptions& options) {
  return randint(low, high, x.shape(), like(x, options));
}

}  // namespace ember
