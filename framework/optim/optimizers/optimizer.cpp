#include "framework/optim/optimizer.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/optim/optimizers/state_roles.hpp"

void ember::detail::check_option(const char* optimizer, const char* option, double value,
                                 double limit) {
  if (!(value >= 0 && value < limit))
    fail("{}: {} must be in [0, {}), but is {}", optimizer, option, limit, value);
}

ember::optim::Optimizer& ember::detail::OptimizerRef::operator*() const {
  if (!handle_ || *handle_ == nullptr) fail("the optimizer of this schedule has been destroyed");
  return static_cast<optim::Optimizer&>(**handle_);
}

namespace ember::optim {

using namespace detail;

void Optimizer::revise() {
  static std::atomic<std::uint64_t> revisions = 0;
  revision_ = ++revisions;
}

void Optimizer::require_for_capture(std::function<bool(const Optimizer&)> condition) const {
  if (capture_listener == nullptr) return;
  capture_listener->require([self = const_cast<Optimizer*>(this)->handle(), then = this,
                             revision = revision_, condition = std::move(condition)] {
    const auto* const now = static_cast<const Optimizer*>(*self);
    if (now != then || now->revision_ != revision) return Validity::expired;
    return !condition || condition(*now) ? Validity::valid : Validity::unsuitable;
  });
}

void Optimizer::refuse_capture_after_schedule() {
  if (capture_listener != nullptr && capture_listener->has_logged("schedule"))
    capture_listener->refuse("reads a rate, an option or an epoch after a schedule's step");
}

void Optimizer::refuse_setting_in_capture() {
  refuse_capture("sets an optimizer's options, other than by a schedule's step");
}

void Optimizer::refuse_momentum() const {
  fail("{}: there is no momentum to cycle; give the schedule .cycle_momentum = false", name_);
}

void Optimizer::add_group(const Variables& parameters) {
  refuse_capture("makes an optimizer, or adds a group to one");
  const std::size_t group = group_count();
  std::unordered_set<const State*> seen;
  std::vector<Slot> added;
  for (const Variable& parameter : parameters) {
    check_writable(name_, dense(name_, parameter));
    if (!is_floating(parameter.dtype())) refuse_non_floating(name_, parameter.dtype());
    if (!parameter.is_leaf()) {
      fail(
          "{}: the parameter of shape {} is the result of an operation, so it gets no gradient; "
          "use detach().requires_grad_()",
          name_, parameter.shape());
    }
    if (const auto known = group_of_.find(&parameter.state()); known != group_of_.end()) {
      fail("{}: the parameter of shape {} is in groups {} and {}", name_, parameter.shape(),
           known->second, group);
    }
    if (seen.insert(&parameter.state()).second)
      added.push_back({parameter, group, std::vector<Tensor>(role_names.size()), 0});
  }
  slots_.insert(slots_.end(), added.begin(), added.end());
  for (const Slot& slot : added) group_of_.emplace(&slot.parameter.state(), group);
  initial_lrs_.emplace_back();
  revise();
}

void Optimizer::check_has_parameters() const {
  if (slots_.empty())
    fail("{}: there are no parameters; a module registers them with parameter() and child()",
         name_);
}

void Optimizer::check_group(std::size_t group) const {
  if (group >= group_count())
    fail("{}: there is no group {}; expected 0 to {}", name_, group, group_count() - 1);
}

Variables Optimizer::parameters(std::size_t group) const {
  check_group(group);
  require_for_capture();
  Variables found;
  for (const Slot& slot : std::ranges::equal_range(slots_, group, {}, &Slot::group))
    found.push_back(slot.parameter);
  return found;
}

std::vector<double> Optimizer::lrs() const {
  std::vector<double> rates(group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = lr(group);
  return rates;
}

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::size_t group) {
  adjust(group, lr, {});
  log_.add([=](Optimizer& self) { self.adjust(group, lr, {}); });
  if (initial_lrs_[group]) ++log_.times_given;
  initial_lrs_[group].reset();
}

void Optimizer::set_momentum(double momentum, std::size_t group) {
  const auto apply = [=](Optimizer& self) { self.adjust(group, self.lr(group), momentum); };
  apply(*this);
  log_.add(apply);
}

void Optimizer::RateLog::add(std::function<void(Optimizer&)> apply) {
  constexpr std::size_t longest = 1000;
  if (changes.size() < longest && std::ranges::any_of(changes, &Change::schedule)) {
    changes.push_back({0, std::move(apply)});
  } else {
    changes.clear();
  }
}

void Optimizer::zero_grad(const ZeroGradOptions& options) {
  require_for_capture();
  for (const Slot& slot : slots_) detail::zero_grad(slot.parameter, options);
}

void Optimizer::step() {
  const ProfileOperation profiled(name_);
  take_step();
}

void Optimizer::warn_if_replaced(const Slot& slot) const {
  if (!slot.parameter.requires_grad()) return;
  const Leaf& leaf = leaf_of(slot.parameter.state());
  const Variable* const now = leaf.member;
  if (now == nullptr || !now->defined() || !now->is_leaf() || group_of_.contains(&now->state()))
    return;
  if (now->state().leaf && leaf_of(now->state()).is_frozen) return;
  warn_once(
      "untrained " + leaf.label,
      fmt::format("{}: the parameter {} was replaced after the optimizer was made, so it will "
                  "never train; use copy_ under NoGrad, or make the optimizer afterwards",
                  name_, leaf.label));
}

}  // namespace ember::optim
