#pragma once

#include <cstdint>

#include "framework/nn/module.hpp"
#include "framework/ops/conv.hpp"

namespace ember::nn {

/// The options of `Conv1d`, `Conv2d` and `Conv3d`.
struct ConvOptions {
  Spatial stride = 1;
  ConvPadding padding = 0;
  Spatial dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// A convolution along `Axes` dimensions. Weight and bias start uniform within `1 / sqrt(n)` of
/// zero, where n is the size of `weight[0]`.
template <int Axes>
class Conv : public detail::HookedLayer {
 public:
  Conv(std::int64_t in_channels, std::int64_t out_channels, const Spatial& kernel_size,
       const ConvOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;  ///< [out_channels, in_channels / groups, kernel_size...]
  Variable& bias;    ///< [out_channels], or undefined

 private:
  ember::ConvOptions options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// The options of `ConvTranspose1d` and its 2-D and 3-D forms, as for `conv_transpose1d`.
struct ConvTransposeOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  Spatial output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Spatial dilation = 1;
  Device device = {};
  DType dtype = DType::float32;
};

/// A transposed convolution along `Axes` dimensions, which starts as `Conv` does.
template <int Axes>
class ConvTranspose : public detail::HookedLayer {
 public:
  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Spatial& kernel_size,
                const ConvTransposeOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;  ///< [in_channels, out_channels / groups, kernel_size...]
  Variable& bias;    ///< [out_channels], or undefined

 private:
  ember::ConvTransposeOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace ember::nn
