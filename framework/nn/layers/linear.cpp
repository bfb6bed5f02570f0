#include "framework/nn/linear.hpp"

#include <cmath>

#include "framework/nn/init.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/matmul.hpp"

namespace ember::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : weight(parameter("weight", detail::new_leaf("Linear", {out_features, in_features},
                                                  {options.dtype, options.device, true}))),
      bias(parameter("bias", options.bias ? empty({out_features}, {options.dtype, options.device})
                                          : Variable())) {
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  init::uniform_(weight, -bound, bound);
  if (options.bias) init::uniform_(bias, -bound, bound);
}

Variable Linear::operator()(const Variable& x) const {
  return with_hooks([&](const Variable& in) { return linear(in, weight, bias); }, x);
}

}  // namespace ember::nn
