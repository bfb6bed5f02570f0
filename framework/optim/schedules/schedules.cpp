#include "framework/optim/schedules.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>
#include <string>

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/parts.hpp"

namespace ember::optim {

using namespace detail;

namespace {

using Position = LRScheduler::Position;
using Setting = LRScheduler::Setting;
using Rule = LRScheduler::Rule;

/// How many steps a schedule that is loaded without its optimizer repeats, to find the rates.
constexpr std::int64_t longest_replay = 100'000'000;

constinit std::atomic<std::uint64_t> schedules_made = 0;

void check_positive(const char* schedule, const char* option, double value) {
  if (!(value > 0)) fail("{}: {} must be positive, but is {}", schedule, option, value);
}

void check_share(const char* schedule, const char* option, double value) {
  if (!(value >= 0 && value <= 1))
    fail("{}: {} must be in [0, 1], but is {}", schedule, option, value);
}

/// From 1 at 0 down to 0 at 1.
double half_cosine(double share) { return (1 + std::cos(std::numbers::pi * share)) / 2; }

// As in PyTorch, most rules change the rate that they find, so that schedules multiply.

Rule step_rule(std::int64_t step_size, double gamma) {
  check_positive("StepLR", "step_size", static_cast<double>(step_size));
  check_option("StepLR", "gamma", gamma);
  return [=](const Position& at) {
    return Setting{at.epoch > 0 && at.epoch % step_size == 0 ? at.lr * gamma : at.lr};
  };
}

Rule multi_step_rule(std::vector<std::int64_t> milestones, double gamma) {
  check_option("MultiStepLR", "gamma", gamma);
  return [milestones = std::move(milestones), gamma](const Position& at) {
    return Setting{at.lr * std::pow(gamma, std::ranges::count(milestones, at.epoch))};
  };
}

Rule exponential_rule(double gamma) {
  check_option("ExponentialLR", "gamma", gamma);
  return [=](const Position& at) { return Setting{at.epoch > 0 ? at.lr * gamma : at.lr}; };
}

Rule cosine_rule(std::int64_t t_max, double eta_min) {
  check_positive("CosineAnnealingLR", "t_max", static_cast<double>(t_max));
  check_option("CosineAnnealingLR", "eta_min", eta_min);
  return [=](const Position& at) {
    const auto height = [&](std::int64_t epoch) {
      return half_cosine(static_cast<double>(epoch) / static_cast<double>(t_max));
    };
    if (at.epoch == 0) return Setting{at.lr};
    const double before = height(at.epoch - 1);
    // At the bottom there is nothing left to scale.
    if (before == 0) return Setting{at.lr + (at.base_lr - eta_min) * height(at.epoch)};
    return Setting{height(at.epoch) / before * (at.lr - eta_min) + eta_min};
  };
}

Rule linear_rule(const LinearLROptions& options) {
  check_positive("LinearLR", "start_factor", options.start_factor);
  check_share("LinearLR", "start_factor", options.start_factor);
  check_share("LinearLR", "end_factor", options.end_factor);
  check_positive("LinearLR", "total_iters", static_cast<double>(options.total_iters));
  return [=](const Position& at) {
    const auto factor = [&](std::int64_t epoch) {
      return std::lerp(options.start_factor, options.end_factor,
                       static_cast<double>(epoch) / static_cast<double>(options.total_iters));
    };
    if (at.epoch > options.total_iters) return Setting{at.lr};
    return Setting{at.lr * (factor(at.epoch) / (at.epoch == 0 ? 1 : factor(at.epoch - 1)))};
  };
}

class OneCycle {
 public:
  OneCycle(const Optimizer& optimizer, const PerGroup& max_lr, std::int64_t total_steps,
           const OneCycleLROptions& options)
      : total_steps_(total_steps),
        strategy_(options.anneal_strategy),
        cycles_momentum_(options.cycle_momentum) {
    check_positive(name, "total_steps", static_cast<double>(total_steps));
    check_share(name, "pct_start", options.pct_start);
    check_positive(name, "div_factor", options.div_factor);
    check_positive(name, "final_div_factor", options.final_div_factor);
    const auto peaks = max_lr.for_groups(name, "max_lr", optimizer);
    const auto lows = options.base_momentum.for_groups(name, "base_momentum", optimizer);
    const auto highs = options.max_momentum.for_groups(name, "max_momentum", optimizer);
    const auto steps = static_cast<double>(total_steps);
    const double top = options.pct_start * steps - 1;
    for (std::size_t group = 0; group < peaks.size(); ++group) {
      const double first = peaks[group] / options.div_factor;
      std::vector<Corner>& path = paths_.emplace_back();
      path.push_back({0, first, highs[group]});
      path.push_back({top, peaks[group], lows[group]});
      if (options.three_phase) path.push_back({2 * top, first, highs[group]});
      path.push_back({steps - 1, first / options.final_div_factor, highs[group]});
    }
  }

  Setting operator()(const Position& at) const {
    if (at.epoch > total_steps_)
      fail("{}: this is step {}, but total_steps is {}", name, at.epoch, total_steps_);
    // The step after the last batch stays at the end.
    const auto step = static_cast<double>(std::min(at.epoch, total_steps_ - 1));
    const std::vector<Corner>& path = paths_[at.group];
    const auto to = std::find_if(path.begin() + 1, path.end() - 1,
                                 [&](const Corner& corner) { return step <= corner.step; });
    const Corner& from = to[-1];
    double share = to->step > from.step ? (step - from.step) / (to->step - from.step) : 1;
    if (strategy_ == AnnealStrategy::cos) share = 1 - half_cosine(share);
    Setting setting{std::lerp(from.lr, to->lr, share)};
    if (cycles_momentum_) setting.momentum = std::lerp(from.momentum, to->momentum, share);
    return setting;
  }

 private:
  static constexpr const char* name = "OneCycleLR";

  /// Where one phase ends and the next begins.
  struct Corner {
    double step;
    double lr;
    double momentum;
  };

  std::int64_t total_steps_;
  AnnealStrategy strategy_;
  bool cycles_momentum_;
  std::vector<std::vector<Corner>> paths_;  ///< one for each group
};

Rule lambda_rule(std::function<double(std::int64_t)> factor) {
  if (!factor) fail("LambdaLR: the function is empty");
  return [factor = std::move(factor)](const Position& at) {
    return Setting{at.base_lr * factor(at.epoch)};
  };
}

}  // namespace

std::vector<double> PerGroup::for_groups(const char* schedule, const char* option,
                                         const Optimizer& optimizer) const {
  for (const double value : values_) check_option(schedule, option, value);
  const std::size_t groups = optimizer.group_count();
  if (values_.size() != 1 && values_.size() != groups) {
    fail("{}: {} has {} numbers, but the optimizer has {} groups", schedule, option, values_.size(),
         groups);
  }
  return values_.size() == 1 ? std::vector(groups, values_[0]) : values_;
}

LRScheduler::LRScheduler(const char* name, Optimizer& optimizer, Rule rule)
    : name_(name), id_(++schedules_made), optimizer_(optimizer), rule_(std::move(rule)) {
  for (std::size_t group = 0; group < optimizer.group_count(); ++group)
    base_lrs_.push_back(optimizer.initial_lrs_[group].value_or(optimizer.lr(group)));
  auto& changes = optimizer.log_.changes;
  if (changes.empty()) {
    changes.push_back({0, [load = optimizer.plan_options(optimizer.save_options())](
                              Optimizer& self) { load(self, true); }});
  }
  set_rates(optimizer, 0);
  optimizer.initial_lrs_.assign(base_lrs_.begin(), base_lrs_.end());
  times_given_ = optimizer.log_.times_given;
  changes.push_back({id_, [*this](Optimizer& self) { set_rates(self, 0); }});
}

std::int64_t LRScheduler::last_epoch() const {
  if (detail::CaptureListener* const listener = detail::capture_listener) {
    Optimizer::refuse_capture_after_schedule();
    listener->require([this, life = lifetime_.watch(), then = epoch_] {
      if (life.expired()) return detail::Validity::expired;
      return epoch_ == then ? detail::Validity::valid : detail::Validity::unsuitable;
    });
  }
  return epoch_;
}

void LRScheduler::step() {
  if (detail::CaptureListener* const listener = detail::capture_listener) {
    listener->require([life = lifetime_.watch()] {
      return life.expired() ? detail::Validity::expired : detail::Validity::valid;
    });
    listener->log({"schedule", &*optimizer_, [this](void* /*value*/) { step(); }},
                  reinterpret_cast<std::uintptr_t>(this));
  }
  const detail::CaptureScope paused;
  Optimizer::RateLog& log = optimizer_->log_;
  if (epoch_ != rates_epoch_ && log.times_given == times_given_) {
    warn_once(name_,
              fmt::format("{}: it was loaded at step {}, but the rates are those of step {}; "
                          "load its optimizer too",
                          name_, epoch_, rates_epoch_));
  }
  set_rates(*optimizer_, epoch_ + 1);
  rates_epoch_ = ++epoch_;
  times_given_ = log.times_given;
  if (auto* const own = own_change()) own->schedule = 0;
  if (!log.changes.empty()) log.add([*this](Optimizer& self) { set_rates(self, epoch_); });
}

void LRScheduler::set_rates(Optimizer& optimizer, std::int64_t epoch) const {
  if (optimizer.group_count() != base_lrs_.size()) {
    fail("{}: the optimizer has {} groups, but had {} when the schedule was made", name_,
         optimizer.group_count(), base_lrs_.size());
  }
  std::vector<Setting> settings;
  for (std::size_t group = 0; group < base_lrs_.size(); ++group) {
    settings.push_back(rule_({epoch, group, optimizer.lr(group), base_lrs_[group]}));
    check_option(name_, "the rate", settings.back().lr);
  }
  for (std::size_t group = 0; group < settings.size(); ++group)
    optimizer.adjust(group, settings[group].lr, settings[group].momentum);
}

StateDict LRScheduler::state_dict() const {
  return io::pack(
      {{"schedule", std::string(name_)}, {"last_epoch", epoch_}, {"base_lrs", base_lrs_}});
}

void LRScheduler::load_state_dict(const StateDict& state) { plan_load(state, {}).run(); }

LoadPlan LRScheduler::plan_load(const StateDict& state, const TensorSource& /*source*/) {
  return concerning(fmt::format("{}::load_state_dict", name_), [&] {
    std::string schedule;
    std::int64_t epoch = 0;
    std::vector<double> base_lrs;
    io::unpack({{"schedule", schedule}, {"last_epoch", epoch}, {"base_lrs", base_lrs}}, state);
    if (schedule != name_) fail("the state is that of {}", in_quotes(schedule));
    if (epoch < 0 || epoch == INT64_MAX) fail("last_epoch is {}", epoch);
    if (base_lrs.size() != base_lrs_.size())
      fail("the state has {} groups, but the optimizer has {}", base_lrs.size(), base_lrs_.size());
    for (const double lr : base_lrs) check_option(name_, "a base rate", lr);
    (void)rule_({epoch, 0, optimizer_->lr(0), base_lrs[0]});  // it may refuse the epoch
    return LoadPlan{{}, [=, this] { resume(epoch, base_lrs); }};
  });
}

Optimizer::RateLog::Change* LRScheduler::own_change() const {
  auto& changes = optimizer_->log_.changes;
  const auto own = std::ranges::find(changes, id_, &Optimizer::RateLog::Change::schedule);
  return own == changes.end() ? nullptr : &*own;
}

void LRScheduler::resume(std::int64_t epoch, const std::vector<double>& base_lrs) {
  const bool has_other_bases = base_lrs != base_lrs_;
  epoch_ = epoch;
  base_lrs_ = base_lrs;
  Optimizer& optimizer = *optimizer_;
  auto* const own = own_change();
  if (own == nullptr || optimizer.group_count() != base_lrs.size()) return;
  if (optimizer.log_.times_given > 0) {
    own->apply = [](Optimizer& /*self*/) {};  // the given rates already include its start
  } else if (epoch <= longest_replay) {
    own->apply = [*this, has_other_bases](Optimizer& self) {
      for (std::size_t group = 0; has_other_bases && group < base_lrs_.size(); ++group)
        self.adjust(group, base_lrs_[group], {});
      for (std::int64_t step = 0; step <= epoch_; ++step) set_rates(self, step);
    };
  } else {
    return;
  }
  for (const auto& change : optimizer.log_.changes) change.apply(optimizer);
  rates_epoch_ = epoch;
}

Rule LRScheduler::in_sequence(const Optimizer& optimizer,
                              const std::vector<LRScheduler>& schedulers,
                              std::vector<std::int64_t> milestones) {
  if (milestones.size() + 1 != schedulers.size()) {
    fail("SequentialLR: expected one milestone fewer than the {} schedules, but got {}",
         schedulers.size(), milestones.size());
  }
  milestones.insert(milestones.begin(), 0);
  if (!std::ranges::is_sorted(milestones))
    fail("SequentialLR: the milestones must not be negative, and must not fall");
  std::vector<Rule> rules;
  for (const LRScheduler& scheduler : schedulers) {
    if (&*scheduler.optimizer_ != &optimizer ||
        scheduler.base_lrs_.size() != optimizer.group_count())
      fail("SequentialLR: its {} was made for another optimizer, or other groups", scheduler.name_);
    rules.push_back(scheduler.rule_);
  }
  for (const LRScheduler& scheduler : schedulers) {
    if (auto* const own = scheduler.own_change()) *own = {0, [](Optimizer& /*self*/) {}};
  }
  return [rules = std::move(rules), starts = std::move(milestones)](Position at) {
    const auto start = std::ranges::upper_bound(starts, at.epoch) - 1;
    at.epoch -= *start;
    if (at.epoch == 0) at.lr = at.base_lr;
    return rules[start - starts.begin()](at);
  };
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options)
    : LRScheduler("StepLR", optimizer, step_rule(step_size, options.gamma)) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<std::int64_t> milestones,
                         const StepLROptions& options)
    : LRScheduler("MultiStepLR", optimizer, multi_step_rule(std::move(milestones), options.gamma)) {
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : LRScheduler("ExponentialLR", optimizer, exponential_rule(gamma)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                                     const CosineAnnealingLROptions& options)
    : LRScheduler("CosineAnnealingLR", optimizer, cosine_rule(t_max, options.eta_min)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler("LinearLR", optimizer, linear_rule(options)) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, std::int64_t total_steps,
                       const OneCycleLROptions& options)
    : LRScheduler("OneCycleLR", optimizer, OneCycle(optimizer, max_lr, total_steps, options)) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> factor)
    : LRScheduler("LambdaLR", optimizer, lambda_rule(std::move(factor))) {}

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                           std::vector<std::int64_t> milestones)
    : LRScheduler("SequentialLR", optimizer,
                  in_sequence(optimizer, schedulers, std::move(milestones))) {}

}  // namespace ember::optim
