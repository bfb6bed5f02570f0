// An optimizer's `state_dict`, and the way back.

#include <algorithm>
#include <string>

#include "framework/backend/tensor_ops.hpp"
#include "framework/io/file.hpp"
#include "framework/io/parts.hpp"
#include "framework/optim/optimizer.hpp"
#include "framework/optim/roles.hpp"

namespace ember::optim {

using namespace detail;

namespace {

/// Stands for the initial learning rate of a group that no schedule has taken up.
constexpr double unset = -1;

/// As parts named "0", "1" and so on.
io::Parts numbered(std::vector<StateDict>& states) {
  io::Parts parts;
  for (StateDict& state : states) parts.emplace_back(std::to_string(parts.size()), state);
  return parts;
}

std::string listed(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += fmt::format(", {}", number);
  return "[" + text.erase(0, 2) + "]";
}

}  // namespace

std::vector<std::int64_t> Optimizer::group_sizes() const {
  std::vector<std::int64_t> sizes(group_count());
  for (const Slot& slot : slots_) ++sizes[slot.group];
  return sizes;
}

StateDict Optimizer::state_dict() const {
  std::vector<StateDict> states;
  for (const Slot& slot : slots_) {
    StateDict& state = states.emplace_back(io::pack({{"step", slot.steps}}));
    for (std::size_t role = 0; role < role_names.size(); ++role) {
      if (slot.states[role].defined()) state.emplace(role_names[role], Variable(slot.states[role]));
    }
  }
  std::vector<double> initial_lrs;
  initial_lrs.reserve(initial_lrs_.size());
  for (const std::optional<double>& lr : initial_lrs_) initial_lrs.push_back(lr.value_or(unset));
  return io::pack({{"algorithm", std::string(name_)},
                   {"group_sizes", group_sizes()},
                   {"initial_lrs", initial_lrs},
                   {"param_groups", save_options()},
                   {"state", io::pack(numbered(states))}});
}

Optimizer::Slot Optimizer::loaded_slot(const Slot& old, StateDict saved) const {
  Slot slot{old.parameter, old.group, std::vector<Tensor>(role_names.size()), 0};
  const Tensor& parameter = value_of(slot.parameter).tensor;
  for (std::size_t role = 0; role < role_names.size(); ++role) {
    const auto entry = saved.extract(std::string(role_names[role]));
    if (!entry) continue;
    const Tensor& given = dense(name_, entry.mapped());
    const Shape shape = state_shape(static_cast<Role>(role), parameter.shape());
    if (given.shape() != shape)
      fail("{} has shape {}, but the parameter needs {}", entry.key(), given.shape(), shape);
    slot.states[role] = Tensor::empty(shape, widened(parameter.dtype()), parameter.device());
    copy_into(given, slot.states[role]);
  }
  io::unpack({{"step", slot.steps}}, std::move(saved));
  if (slot.steps < 0 || slot.steps == INT64_MAX) fail("step is {}", slot.steps);
  // Every step that counts makes these states, whatever the options.
  const UpdateRule::Kind kind = rule(slot.group, 1).kind;
  for (const Role role : roles_of(kind)) {
    const auto index = static_cast<std::size_t>(role);
    const bool is_needed = role == roles_of(kind)[0] || role == Role::exp_avg_sq;
    if (is_needed && slot.steps > 0 && !slot.states[index].defined())
      fail("{} is missing", role_names[index]);
  }
  return slot;
}

void Optimizer::load_state_dict(const StateDict& state) {
  concerning(fmt::format("{}::load_state_dict", name_), [&] {
    std::string algorithm;
    std::vector<std::int64_t> sizes;
    std::vector<double> initial_lrs;
    StateDict options;
    StateDict of_parameters;
    io::unpack({{"algorithm", algorithm},
                {"group_sizes", sizes},
                {"initial_lrs", initial_lrs},
                {"param_groups", options},
                {"state", of_parameters}},
               state);
    if (algorithm != name_) fail("the state is that of {}", in_quotes(algorithm));
    if (sizes != group_sizes()) {
      fail("the state has groups of {} parameters, but the optimizer has {}", listed(sizes),
           listed(group_sizes()));
    }
    if (initial_lrs.size() != group_count())
      fail("initial_lrs has {} rates for {} groups", initial_lrs.size(), group_count());
    std::vector<StateDict> states(slots_.size());
    io::unpack(numbered(states), std::move(of_parameters));

    std::vector<Slot> slots;
    slots.reserve(slots_.size());
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      slots.push_back(concerning(fmt::format("parameter {}", i),
                                 [&] { return loaded_slot(slots_[i], std::move(states[i])); }));
    }
    concerning("param_groups", [&] { load_options(options); });
    slots_ = std::move(slots);
    for (std::size_t group = 0; group < group_count(); ++group) {
      initial_lrs_[group] =
          initial_lrs[group] == unset ? std::nullopt : std::optional(initial_lrs[group]);
    }
  });
}

}  // namespace ember::optim
