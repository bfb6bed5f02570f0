#include "framework/optim/plateau.hpp"

#include <algorithm>
#include <limits>

#include "framework/core/capture/listener.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/parts.hpp"

namespace ember::optim {

using namespace detail;

namespace {

constexpr const char* name = "ReduceLROnPlateau";
constexpr double infinity = std::numeric_limits<double>::infinity();

}  // namespace

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_(optimizer),
      options_(std::move(options)),
      best_(options_.mode == PlateauMode::min ? infinity : -infinity) {
  check_option(name, "factor", options_.factor, 1);
  check_option(name, "patience", static_cast<double>(options_.patience));
  check_option(name, "threshold", options_.threshold);
  check_option(name, "cooldown", static_cast<double>(options_.cooldown));
  check_option(name, "eps", options_.eps);
  (void)options_.min_lr.for_groups(name, "min_lr", optimizer);
}

bool ReduceLROnPlateau::is_progress(double metric) const {
  const double change =
      options_.mode == PlateauMode::min ? -options_.threshold : options_.threshold;
  const double bar =
      options_.threshold_mode == ThresholdMode::rel ? best_ * (1 + change) : best_ + change;
  return options_.mode == PlateauMode::min ? metric < bar : metric > bar;
}

void ReduceLROnPlateau::step(double metric) {
  detail::refuse_capture("steps a ReduceLROnPlateau");
  const std::vector<double> floors = options_.min_lr.for_groups(name, "min_lr", *optimizer_);
  const bool progress = is_progress(metric);
  const bool cooling = cooldown_left_ > 0;
  if (progress) best_ = metric;
  if (cooling) --cooldown_left_;
  if (progress || cooling) {
    bad_epochs_ = 0;
  } else if (bad_epochs_ < options_.patience) {
    ++bad_epochs_;
  } else {
    for (std::size_t group = 0; group < floors.size(); ++group) {
      const double old = optimizer_->lr(group);
      const double reduced = std::max(old * options_.factor, floors[group]);
      if (old - reduced > options_.eps) optimizer_->set_lr(reduced, group);
    }
    bad_epochs_ = 0;
    cooldown_left_ = options_.cooldown;
  }
}

StateDict ReduceLROnPlateau::state_dict() const {
  return io::pack(
      {{"best", best_}, {"num_bad_epochs", bad_epochs_}, {"cooldown_counter", cooldown_left_}});
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  concerning("ReduceLROnPlateau::load_state_dict", [&] {
    io::unpack(
        {{"best", best_}, {"num_bad_epochs", bad_epochs_}, {"cooldown_counter", cooldown_left_}},
        state);
  });
}

}  // namespace ember::optim
