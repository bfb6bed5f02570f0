#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include "framework/nn/module.hpp"

namespace ember {
namespace nn {

/// The options of `AveragedModel`.
struct AveragingOptions {
  /// The old average's share in an exponential moving average, such as 0.999. Without it all
  /// updates count equally.
  std::optional<double> decay = {};
  bool use_buffers = false;  ///< average the float buffers too, which are otherwise copied
};

}  // namespace nn

namespace detail {

/// The part of `AveragedModel` that is the same for every model.
class Averager : public nn::Module {
 public:
  /// How many updates there have been: an int64 buffer.
  Variable& n_averaged;

 protected:
  explicit Averager(const nn::AveragingOptions& options);
  void update(const nn::Module& average, const nn::Module& model) const;

 private:
  nn::AveragingOptions options_;
};

}  // namespace detail

namespace nn {

/// A second model, whose weights are a running average of those of one in training. It is saved as
/// any module is, under the keys of PyTorch's `swa_utils.AveragedModel`.
///
///     nn::AveragedModel average(Model(), {.decay = 0.999});
///     average.update_parameters(model);  // after each step
///     average.module(x);
template <std::derived_from<Module> Model>
class AveragedModel : public detail::Averager {
 public:
  /// Takes a model of the same structure, and freezes it. The first update replaces its weights.
  explicit AveragedModel(Model twin, const AveragingOptions& options = {})
      : Averager(options), module(child("module", std::move(twin))) {
    module.requires_grad_(false);
  }

  /// Takes in the weights that `model` has now, from any device and in any float dtype.
  void update_parameters(const Model& model) const { update(module, model); }

  Model& module;
};

}  // namespace nn
}  // namespace ember
