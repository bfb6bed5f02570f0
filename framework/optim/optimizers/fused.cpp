#include "framework/optim/optimizers/fused.hpp"

#include <algorithm>
#include <map>
#include <new>

#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/parts.hpp"
#include "framework/optim/optimizers/state_roles.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

namespace ember::detail {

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

void FusedOptimizer::take_step() {
  for (std::size_t group = 0; capture_listener != nullptr && group < group_count(); ++group) {
    require_for_capture([group, then = next_rule({{}, group, {}})](const Optimizer& self) {
      return are_alike(then, static_cast<const FusedOptimizer&>(self).rule(group, 1));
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

void FusedOptimizer::prepare_states(Slot& slot) {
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

UpdateTensors FusedOptimizer::tensors_of(const Slot& slot, const UpdateRule& step) const {
  UpdateTensors tensors{.parameter = contiguous(value_of(slot.parameter).tensor),
                        .every_row = !is_lazy() && !ignores_zeros(step)};
  for (int i = 0; i < state_count(step.kind); ++i)
    tensors.states[i] = slot.states[static_cast<std::size_t>(roles_of(step.kind)[i])];
  return tensors;
}

void FusedOptimizer::update(Slot& slot, const Variable& gradient, const DeferredGradient* unbuilt) {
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

UpdateRule FusedOptimizer::next_rule(const Slot& slot) const {
  const CaptureScope paused;
  return rule(slot.group, slot.steps + 1);
}

void FusedOptimizer::log_step(const Slot& slot, const UpdateRule& step) {
  if (capture_listener == nullptr) return;
  const auto self = [own = OptimizerRef(*this)] { return static_cast<FusedOptimizer*>(&*own); };
  const auto index = static_cast<std::size_t>(&slot - slots_.data());
  const int counted = state_count(step.kind) > 0 ? 1 : 0;
  const auto run = [=](void* value) {
    Slot& own = self()->slots_[index];
    if (!are_alike(step, *new (value) UpdateRule(self()->next_rule(own))))
      fail("{}: a schedule cannot turn momentum on or off within a compiled function",
           self()->name());
    own.steps += counted;
  };
  const auto undo = [=](const void* /*value*/) { self()->slots_[index].steps -= counted; };
  capture_listener->log_rule({"next_rule", static_cast<Optimizer*>(this), run, undo});
}

void FusedOptimizer::count_step(Slot& slot, const UpdateRule& step) {
  value_of(slot.parameter).tensor.storage().bump_version();
  for (int i = 0; i < state_count(step.kind); ++i)
    slot.states[static_cast<std::size_t>(roles_of(step.kind)[i])].storage().bump_version();
  if (state_count(step.kind) > 0) ++slot.steps;
}

auto FusedOptimizer::planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                  LoadPlan& plan) const -> Slot {
  const Slot& old = slots_[index];
  Slot slot{old.parameter, old.group, std::vector<Tensor>(role_names.size()), steps};
  const Tensor& parameter = value_of(slot.parameter).tensor;
  for (std::size_t role = 0; role < role_names.size(); ++role) {
    const auto entry = saved.extract(std::string(role_names[role]));
    if (!entry) continue;
    const Tensor& given = dense(name(), entry.mapped());
    slot.states[role] =
        place_to_load(old.states[role], state_shape(static_cast<Role>(role), parameter.shape()),
                      widened(parameter.dtype()), parameter.device());
    slot.states[role].shard_like(parameter);
    if (!fits(given, slot.states[role])) {
      fail("{} has shape {}, but the parameter needs {}", entry.key(), given.shape(),
           slot.states[role].unsharded_shape());
    }
    plan.copies.push_back(
        {fmt::format("state.{}.{}", index, entry.key()), given, slot.states[role]});
  }
  io::unpack({}, std::move(saved));  // refuses any other key
  // Every step that counts makes these states, whatever the options.
  const UpdateRule::Kind kind = rule(slot.group, 1).kind;
  for (const Role role : roles_of(kind)) {
    const auto place = static_cast<std::size_t>(role);
    const bool is_needed = role == roles_of(kind)[0] || role == Role::exp_avg_sq;
    if (is_needed && steps > 0 && !slot.states[place].defined())
      fail("{} is missing", role_names[place]);
  }
  return slot;
}

}  // namespace ember::detail
