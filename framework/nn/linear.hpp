#pragma once

#include <cstdint>

#include "framework/nn/module.hpp"

namespace ember::nn {

/// The options of `Linear`.
struct LinearOptions {
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// `x @ weight.T + bias`. Both start uniform within `1 / sqrt(in_features)` of zero.
class Linear : public detail::HookedLayer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;  ///< [out_features, in_features]
  Variable& bias;    ///< [out_features], or undefined
};

}  // namespace ember::nn
