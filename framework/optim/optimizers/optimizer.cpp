#include "framework/optim/optimizer.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <new>
#include <unordered_set>

#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/core/warning.hpp"
#include "framework/optim/optimizers/state_roles.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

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

namespace {

/// Whether a row whose gradient is zero keeps both its value and its state.
bool ignores_zeros(const UpdateRule& rule) {
  using enum UpdateRule::Kind;
  return rule.weight_decay == 0 && (rule.shrink == 1 || rule.lazy_shrink) &&
         (rule.kind == sgd || rule.kind == adagrad || rule.kind == rowwise_adagrad);
}

/// Whether the states and rows that suit one suit the other.
bool are_alike(const UpdateRule& a, const UpdateRule& b) {
  return a.kind == b.kind && ignores_zeros(a) == ignores_zeros(b);
}

/// Whether a step needs no kernel but its own. On the CPU a batch would only cost time.
bool suits_batch(const Variable& parameter, const Variable& gradient) {
  const Tensor& own = value_of(parameter).tensor;
  return !own.device().is_cpu() && own.is_contiguous() && gradient.defined() &&
         !gradient.is_sparse() && value_of(gradient).tensor.is_contiguous();
}

}  // namespace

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
  for (std::size_t group = 0; capture_listener != nullptr && group < group_count(); ++group) {
    require_for_capture([group, then = next_rule({{}, group, {}})](const Optimizer& self) {
      return are_alike(then, self.rule(group, 1));
    });
  }
  // Each gradient is read once, since a backward on another thread may change it.
  SmallBlockVector<Variable> gradients(slots_.size());
  std::vector<TableUpdate> tables;
  std::vector<Slot*> table_slots;
  std::map<std::size_t, DeferredGradient> in_order;
  std::vector<const Storage*> storages;
  const auto can_step_in_any_order = [&](const Slot& slot) {
    const Tensor& own = value_of(slot.parameter).tensor;
    if (!own.fills_own_storage()) return false;
    if (storages.empty()) {
      for (const Slot& any : slots_) storages.push_back(&value_of(any.parameter).tensor.storage());
      std::ranges::sort(storages);
    }
    return std::ranges::equal_range(storages, &own.storage()).size() == 1;
  };
  // State comes first, so that running out of memory for it leaves every parameter as it was.
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    std::optional<DeferredGradient> deferred;
    leaf_of(slot.parameter.state()).update_grad([&](GradientSum& sum) {
      if (sum.is_deferred()) {
        deferred = *sum.deferred();
      } else {
        gradients[i] = sum.total();
      }
    });
    if (!deferred && !gradients[i].defined()) {
      warn_if_replaced(slot);
      continue;
    }
    prepare_states(slot);
    if (!deferred) continue;
    if (!can_step_in_any_order(slot)) {
      in_order.emplace(i, *std::move(deferred));
      continue;
    }
    const UpdateRule step = next_rule(slot);
    tables.push_back({step, tensors_of(slot, step), *std::move(deferred)});
    table_slots.push_back(&slot);
  }

  const auto step_together = [this](auto& updates, auto& slots, auto kernel) {
    for (std::size_t first = 0, end = 0; first < updates.size(); first = end) {
      const Device device = updates[first].tensors.parameter.device();
      while (end < updates.size() && updates[end].tensors.parameter.device() == device) ++end;
      for (std::size_t i = first; i < end; ++i) log_step(*slots[i], updates[i].rule);
      (backend_for(device).*kernel)(std::span(updates).subspan(first, end - first));
      for (std::size_t i = first; i < end; ++i) count_step(*slots[i], updates[i].rule);
    }
    updates.clear();
    slots.clear();
  };
  std::vector<ParameterUpdate> batch;
  std::vector<Slot*> batch_slots;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    if (suits_batch(slot.parameter, gradients[i])) {
      batch.reserve(slots_.size());
      const UpdateRule step = next_rule(slot);
      batch.push_back({step, tensors_of(slot, step)});
      batch.back().tensors.gradient = value_of(gradients[i]).tensor;
      batch.back().tensors.every_row = true;
      batch_slots.push_back(&slot);
      continue;
    }
    const auto unbuilt = in_order.find(i);
    if (unbuilt == in_order.end() && !gradients[i].defined()) continue;
    step_together(batch, batch_slots, &Backend::update_all);  // they may share its memory
    update(slot, gradients[i], unbuilt != in_order.end() ? &unbuilt->second : nullptr);
  }
  step_together(batch, batch_slots, &Backend::update_all);
  step_together(tables, table_slots, &Backend::update_tables);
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

void Optimizer::prepare_states(Slot& slot) {
  const Tensor& parameter = value_of(slot.parameter).tensor;
  const DType dtype = widened(parameter.dtype());
  const UpdateRule::Kind kind = [&] {
    const CaptureScope paused;
    return rule(slot.group, 1).kind;
  }();
  for (int i = 0; i < state_count(kind); ++i) {
    const Role role = roles_of(kind)[i];
    Tensor& state = slot.states[static_cast<std::size_t>(role)];
    if (!state.defined()) {
      state = filled(state_shape(role, parameter.shape()), initial_state(slot.group), dtype,
                     parameter.device());
    } else if (state.dtype() != dtype || state.device() != parameter.device()) {
      state = on_device(converted(state, dtype), parameter.device());  // after Module::to
    } else {
      continue;
    }
    state.shard_like(parameter);
    revise();
    if (capture_listener != nullptr) capture_listener->discard();
  }
}

UpdateTensors Optimizer::tensors_of(const Slot& slot, const UpdateRule& step) const {
  UpdateTensors tensors{.parameter = contiguous(value_of(slot.parameter).tensor),
                        .every_row = !is_lazy() && !ignores_zeros(step)};
  for (int i = 0; i < state_count(step.kind); ++i)
    tensors.states[i] = slot.states[static_cast<std::size_t>(roles_of(step.kind)[i])];
  return tensors;
}

void Optimizer::update(Slot& slot, const Variable& gradient, const DeferredGradient* unbuilt) {
  const UpdateRule step = next_rule(slot);
  const Tensor& parameter = value_of(slot.parameter).tensor;
  UpdateTensors tensors = tensors_of(slot, step);
  // `reduced` needs no count of the distinct rows on the host, as coalescing would.
  const auto take_rows_of = [&](const DeferredGradient& entries) {
    const DeferredGradient sums = reduced(entries);
    tensors.gradient = sums.upstream;
    tensors.rows = sums.ids;
  };
  if (unbuilt != nullptr) {
    take_rows_of(*unbuilt);
  } else if (gradient.is_sparse()) {
    const SparseTensor stored = value_of(gradient).sparse();
    tensors.parameter = as_blocks(tensors.parameter, *stored.pattern);
    take_rows_of({.rows = tensors.parameter.size(0),
                  .ids = block_numbers(*stored.pattern),
                  .upstream = stored.rows(),
                  .is_reduced = stored.pattern->coalesced});
  } else {
    tensors.gradient = contiguous(value_of(gradient).tensor);
    tensors.every_row = true;
  }
  log_step(slot, step);
  backend_for(parameter).update(step, tensors);
  if (!parameter.is_contiguous())
    copy_into(reshaped(tensors.parameter, parameter.shape()), parameter);
  count_step(slot, step);
}

UpdateRule Optimizer::next_rule(const Slot& slot) const {
  const CaptureScope paused;
  return rule(slot.group, slot.steps + 1);
}

void Optimizer::log_step(const Slot& slot, const UpdateRule& step) {
  if (capture_listener == nullptr) return;
  const OptimizerRef self(*this);
  const auto index = static_cast<std::size_t>(&slot - slots_.data());
  const int counted = state_count(step.kind) > 0 ? 1 : 0;
  const auto run = [=](void* value) {
    Slot& own = self->slots_[index];
    if (!are_alike(step, *new (value) UpdateRule(self->next_rule(own))))
      fail("{}: a schedule cannot turn momentum on or off within a compiled function", self->name_);
    own.steps += counted;
  };
  const auto undo = [=](const void* /*value*/) { self->slots_[index].steps -= counted; };
  capture_listener->log_rule({"next_rule", this, run, undo});
}

void Optimizer::count_step(Slot& slot, const UpdateRule& step) {
  value_of(slot.parameter).tensor.storage().bump_version();
  for (int i = 0; i < state_count(step.kind); ++i)
    slot.states[static_cast<std::size_t>(roles_of(step.kind)[i])].storage().bump_version();
  if (state_count(step.kind) > 0) ++slot.steps;
}

}  // namespace ember::optim
