#pragma once

// Schedules that set an optimizer's rates by the number of steps taken. Names and values are
// PyTorch's.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "framework/core/memory/lifetime.hpp"
#include "framework/optim/optimizer.hpp"

namespace ember::optim {

/// One number for all groups of parameters, or a list with one for each.
class PerGroup {
 public:
  PerGroup(double all) : values_{all} {}
  PerGroup(std::initializer_list<double> each) : values_(each) {}
  PerGroup(std::vector<double> each) : values_(std::move(each)) {}

  /// For Ember's own layers: one for each of an optimizer's groups. Refuses a negative one, and a
  /// list of another length.
  [[nodiscard]] std::vector<double> for_groups(const char* schedule, const char* option,
                                               const Optimizer& optimizer) const;

 private:
  std::vector<double> values_;
};

/// Any schedule. Constructing one sets the first rates, and `step` sets the next. It follows its
/// optimizer if that is moved.
class LRScheduler {
 public:
  /// What a rule decides from.
  struct Position {
    std::int64_t epoch;
    std::size_t group;
    double lr;       ///< the rate until now
    double base_lr;  ///< the rate before any schedule changed it
  };
  /// What it decides.
  struct Setting {
    double lr;
    std::optional<double> momentum = {};
  };
  using Rule = std::function<Setting(const Position&)>;

  /// Call it after the optimizer's `step`, once a batch or once an epoch.
  void step();
  /// How often `step` was called.
  [[nodiscard]] std::int64_t last_epoch() const;
  /// The current rate of each group.
  [[nodiscard]] std::vector<double> get_last_lr() const { return optimizer_->lrs(); }

  /// How far the schedule has come. Its options are not saved, and the current rates are in the
  /// optimizer's state.
  [[nodiscard]] StateDict state_dict() const;
  /// It may come before or after the optimizer's. Without that, a new schedule finds the
  /// rates itself, and one that has stepped warns at its next step. If the state is that of another
  /// kind, it throws and changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  LRScheduler(const char* name, Optimizer& optimizer, Rule rule);

  /// The rule that follows each schedule in turn.
  [[nodiscard]] static Rule in_sequence(const Optimizer& optimizer,
                                        const std::vector<LRScheduler>& schedulers,
                                        std::vector<std::int64_t> milestones);

 private:
  friend detail::LoadAccess;

  void set_rates(Optimizer& optimizer, std::int64_t epoch) const;
  [[nodiscard]] detail::LoadPlan plan_load(const StateDict& state,
                                           const detail::TensorSource& source);
  void resume(std::int64_t epoch, const std::vector<double>& base_lrs);
  /// Its change in the optimizer's log, which it has until its first step. Else null.
  [[nodiscard]] Optimizer::RateLog::Change* own_change() const;

  const char* name_;
  std::uint64_t id_;  ///< which its copies share
  detail::OptimizerRef optimizer_;
  Rule rule_;
  std::vector<double> base_lrs_;
  std::int64_t epoch_ = 0;
  // As they were at its last step, or when it last found the rates.
  std::int64_t rates_epoch_ = 0;
  std::uint64_t times_given_ = 0;
  mutable detail::Lifetime lifetime_;
};

/// The options of `StepLR` and `MultiStepLR`.
struct StepLROptions {
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
struct StepLR : LRScheduler {
  StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options = {});
};

/// Multiplies the rate by `gamma` at each milestone.
struct MultiStepLR : LRScheduler {
  MultiStepLR(Optimizer& optimizer, std::vector<std::int64_t> milestones,
              const StepLROptions& options = {});
};

/// Multiplies the rate by `gamma` at every step.
struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer& optimizer, double gamma);
};

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  double eta_min = 0;
};

/// Falls along half a cosine to `eta_min` in `t_max` steps, and then rises again.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                    const CosineAnnealingLROptions& options = {});
};

/// The options of `LinearLR`.
struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// Scales the rate by a factor that moves in a line, and then stays: a warm-up, or a decay.
struct LinearLR : LRScheduler {
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// The shape of each phase of `OneCycleLR`.
enum class AnnealStrategy : std::uint8_t { cos, linear };

/// The options of `OneCycleLR`.
struct OneCycleLROptions {
  double pct_start = 0.3;  ///< the share of the steps in which the rate rises
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  bool cycle_momentum = true;  ///< move the momentum, or the first beta, against the rate
  PerGroup base_momentum = 0.85;
  PerGroup max_momentum = 0.95;
  double div_factor = 25;         ///< `max_lr` over the first rate
  double final_div_factor = 1e4;  ///< the first rate over the last
  bool three_phase = false;       ///< fall back to the first rate as fast as it rose
};

/// Rises to `max_lr`, and then falls far below where it began. It refuses more than `total_steps`.
struct OneCycleLR : LRScheduler {
  OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, std::int64_t total_steps,
             const OneCycleLROptions& options = {});
};

/// Sets the rate to the initial one times `factor(epoch)`.
struct LambdaLR : LRScheduler {
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> factor);
};

/// Hands over from each schedule to the next at a milestone. Each starts from the initial rate.
///
///     optim::SequentialLR schedule(optimizer,
///                                  {optim::LinearLR(optimizer, {.total_iters = 100}),
///                                   optim::CosineAnnealingLR(optimizer, 900)},
///                                  {100});
struct SequentialLR : LRScheduler {
  SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               std::vector<std::int64_t> milestones);
};

}  // namespace ember::optim
