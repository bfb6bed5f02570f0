#include "framework/nn/init.hpp"

#include <cmath>

#include "framework/autograd/write.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::nn::init {

using namespace detail;

namespace {

void draw_into(const char* operation, const Variable& x, const Distribution& distribution,
               Generator& generator) {
  const Tensor& target = dense(operation, x);
  if (!is_floating(target.dtype())) refuse_non_floating(operation, target.dtype());
  check_writable(operation, target);
  const Tensor drawn = target.is_contiguous() ? target : target.empty_like(target.dtype());
  backend_for(drawn).random(distribution, generator.next(), drawn);
  if (!target.is_contiguous()) copy_into(drawn, target);
  target.storage().bump_version();
}

/// Whether both ends, and the width between them, are finite in the dtype.
bool spans(DType dtype, double low, double high) {
  return dispatch_floating("uniform_", dtype, [=]<class T>() {
    return std::isfinite(Widened<T>{convert<T>(high)} - Widened<T>{convert<T>(low)});
  });
}

}  // namespace

void uniform_(const Variable& x, double low, double high, Generator& generator) {
  if (!(low <= high)) fail("uniform_: low must not exceed high, but they are {} and {}", low, high);
  if (const DType dtype = dense("uniform_", x).dtype(); !spans(dtype, low, high))
    fail("uniform_: the range from {} to {} is too wide for {}", low, high, dtype);
  draw_into("uniform_", x, {Distribution::Kind::uniform, low, high}, generator);
}

void normal_(const Variable& x, double mean, double stddev, Generator& generator) {
  if (!(stddev >= 0)) fail("normal_: stddev must be 0 or more, but is {}", stddev);
  draw_into("normal_", x, {Distribution::Kind::normal, mean, stddev}, generator);
}

}  // namespace ember::nn::init
