#pragma once

#include <cstdint>
#include <vector>

#include "framework/optim/schedules.hpp"

namespace ember::optim {

/// Whether a smaller or a larger metric is better.
enum class PlateauMode : std::uint8_t { min, max };
/// Whether a threshold is a share of the best metric, or a difference from it.
enum class ThresholdMode : std::uint8_t { rel, abs };

/// The options of `ReduceLROnPlateau`.
struct ReduceLROnPlateauOptions {
  PlateauMode mode = PlateauMode::min;
  double factor = 0.1;
  std::int64_t patience = 10;  ///< how many steps without progress are tolerated
  double threshold = 1e-4;     ///< what counts as progress
  ThresholdMode threshold_mode = ThresholdMode::rel;
  std::int64_t cooldown = 0;  ///< how many steps after a reduction are not counted
  PerGroup min_lr = 0.0;
  double eps = 1e-8;  ///< a smaller change of the rate is not made
};

/// Multiplies the rate by `factor` when a metric has stopped improving. It follows its optimizer
/// if that is moved.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options = {});

  /// Takes the latest metric, such as a validation loss. NaN is no progress.
  void step(double metric);
  /// The best metric so far.
  [[nodiscard]] double best() const { return best_; }
  /// The current rate of each group.
  [[nodiscard]] std::vector<double> get_last_lr() const { return optimizer_->lrs(); }

  /// The best metric and the counts. The current rates are in the optimizer's state.
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  [[nodiscard]] bool is_progress(double metric) const;

  detail::OptimizerRef optimizer_;
  ReduceLROnPlateauOptions options_;
  double best_;
  std::int64_t bad_epochs_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace ember::optim
