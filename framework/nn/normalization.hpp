#pragma once

#include <cstdint>
#include <optional>

#include "framework/nn/module.hpp"

namespace ember::nn {

/// The options of `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
struct BatchNormOptions {
  double eps = 1e-5;
  /// A batch's share in the running statistics. With `std::nullopt`, all batches count equally.
  std::optional<double> momentum = 0.1;
  bool affine = true;  ///< have a weight and a bias
  /// Otherwise each batch uses its own statistics, also after `eval()`.
  bool track_running_stats = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// `batch_norm` on inputs with `Axes` spatial axes; BatchNorm1d also takes [batch, channels].
template <int Axes>
class BatchNorm : public detail::HookedLayer {
 public:
  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  // Each is undefined where the options leave it out.
  Variable& weight;
  Variable& bias;
  Variable& running_mean;
  Variable& running_var;
  Variable& num_batches_tracked;

 private:
  [[nodiscard]] Variable normalize(const Variable& x) const;

  BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

/// The options of `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d`.
struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;             ///< a batch's share in the running statistics
  bool affine = false;               ///< have a weight, and unless `bias` is false a bias
  bool track_running_stats = false;  ///< keep running statistics, and use them after `eval()`
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// `instance_norm` on inputs with `Axes` spatial axes, with or without a batch dimension.
template <int Axes>
class InstanceNorm : public detail::HookedLayer {
 public:
  explicit InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  // Each is undefined where the options leave it out.
  Variable& weight;
  Variable& bias;
  Variable& running_mean;
  Variable& running_var;
  Variable& num_batches_tracked;  ///< stays 0, as in PyTorch

 private:
  [[nodiscard]] Variable normalize(const Variable& x) const;

  std::int64_t features_;
  InstanceNormOptions options_;
};

using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

/// The options of `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;  ///< have a weight and a bias
  Device device = {};
  DType dtype = DType::float32;
};

/// `group_norm`, with a weight that starts at 1 and a bias at 0.
class GroupNorm : public detail::HookedLayer {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;
  Variable& bias;

 private:
  std::int64_t groups_;
  double eps_;
};

/// The options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;  ///< have a weight, and unless `bias` is false a bias
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// `layer_norm`, with a weight that starts at 1 and a bias at 0.
class LayerNorm : public detail::HookedLayer {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  /// For `LayerNorm({384})`, which could otherwise also mean a move.
  template <detail::Integer Extent>
  explicit LayerNorm(const Extent (&extent)[1]) : LayerNorm(Shape(extent[0])) {}

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;
  Variable& bias;

 private:
  Shape shape_;
  double eps_;
};

/// The options of `RMSNorm`.
struct RMSNormOptions {
  std::optional<double> eps = {};  ///< as for `rms_norm`
  bool elementwise_affine = true;  ///< have a weight
  Device device = {};
  DType dtype = DType::float32;
};

/// `rms_norm`, with a weight that starts at 1.
class RMSNorm : public detail::HookedLayer {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  /// For `RMSNorm({384})`, which could otherwise also mean a move.
  template <detail::Integer Extent>
  explicit RMSNorm(const Extent (&extent)[1]) : RMSNorm(Shape(extent[0])) {}

  [[nodiscard]] Variable operator()(const Variable& x) const;

  Variable& weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

}  // namespace ember::nn
