#include "framework/ops/random.hpp"

#include "framework/backend/tensor_ops.hpp"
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
  Variable result = empty(shape, {dtype, options.device, options.requires_grad});
  Generator& generator = options.generator != nullptr ? *options.generator : default_generator();
  backend_for(result.device()).random(distribution, generator.next(), value_of(result).tensor);
  return result;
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
      !Scalar(low).fits(dtype) || !Scalar(high - 1).fits(dtype)) {
    fail("randint: [{}, {}) is outside the range of {}", low, high, dtype);
  }
  return draw("randint", {Kind::integer, low, high}, shape, options);
}

Variable randperm(std::int64_t count, const RandomOptions& options) {
  const ProfileOperation profiled("randperm");
  const DType dtype = options.dtype.value_or(DType::int64);
  if (count < 0 || (count > 0 && !Scalar(count - 1).fits(dtype)))
    fail("randperm: cannot shuffle {} numbers of {}", count, dtype);
  // The order that sorts random keys. With 62 bits, ties are too rare to bias it.
  constexpr std::int64_t keys = std::int64_t{1} << 62;
  const Variable drawn =
      randint(0, keys, {1, count}, {.generator = options.generator, .device = options.device});
  const Variable order(
      backend_for(drawn.device()).group(value_of(drawn).tensor, {keys}, skip_nothing).order);
  return order.to(dtype).requires_grad_(options.requires_grad);
}

Variable rand_like(const Variable& x, const RandomOptions& options) {
  return rand(x.shape(), like(x, options));
}

Variable randn_like(const Variable& x, const RandomOptions& options) {
  return randn(x.shape(), like(x, options));
}

}  // namespace ember
