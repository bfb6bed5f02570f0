// An optimizer's `state_dict` and `load_state_dict`.

#include <algorithm>
#include <string>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/parts.hpp"
#include "framework/optim/optimizer.hpp"
#include "framework/optim/optimizers/state_roles.hpp"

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

/// Takes the number of steps out of a parameter's state.
std::int64_t take_count(StateDict& state) {
  StateDict count;
  count.insert(state.extract("step"));
  std::int64_t steps = 0;
  io::unpack({{"step", steps}}, std::move(count));
  if (steps < 0 || steps == INT64_MAX) fail("step is {}", steps);
  return steps;
}

}  // namespace

std::vector<std::int64_t> Optimizer::group_sizes() const {
  std::vector<std::int64_t> sizes(group_count());
  for (const Slot& slot : slots_) ++sizes[slot.group];
  return sizes;
}

std::vector<std::string> Optimizer::parameter_shapes() const {
  std::vector<std::string> shapes;
  shapes.reserve(slots_.size());
  for (const Slot& slot : slots_)
    shapes.push_back(to_string(value_of(slot.parameter).tensor.unsharded_shape()));
  return shapes;
}

void Optimizer::check_parameter_shapes(const std::vector<std::string>& saved) const {
  const std::vector<std::string> own = parameter_shapes();
  if (saved.size() != own.size())
    fail("shapes has {} entries for {} parameters", saved.size(), own.size());
  const auto [theirs, ours] = std::ranges::mismatch(saved, own);
  if (ours != own.end()) {
    fail("parameter {} was saved with shape {}, but has {}", ours - own.begin(), in_quotes(*theirs),
         *ours);
  }
}

StateDict Optimizer::state_dict() const {
  std::vector<StateDict> states;
  for (const Slot& slot : slots_) {
    StateDict& state = states.emplace_back(io::pack({{"step", slot.steps}}));
    for (std::size_t role = 0; role < role_names.size(); ++role) {
      if (slot.states[role].defined()) state.emplace(role_names[role], Variable(slot.states[role]));
    }
    for (const auto& [name, tensor] : slot.named_states) state.emplace(name, Variable(tensor));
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

Tensor Optimizer::place_to_load(const Tensor& old, const Shape& shape, DType dtype, Device device) {
  const bool is_reusable = old.defined() && old.storage().owners() == 1 && old.shape() == shape &&
                           old.dtype() == dtype && old.device() == device;
  return is_reusable ? old : Tensor::empty(shape, dtype, device);
}

void Optimizer::load_state_dict(const StateDict& state) { plan_load(state, {}).run(); }

LoadPlan Optimizer::plan_load(const StateDict& state, const TensorSource& source) {
  return concerning(fmt::format("{}::load_state_dict", name_), [&] {
    StateDict described = state;
    for (auto& [key, value] : described) {
      if (value.defined() && !key.starts_with("state.")) value = source.load(value);
    }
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
               std::move(described));
    if (algorithm != name_) fail("the state is that of {}", in_quotes(algorithm));
    if (sizes != group_sizes()) {
      fail("the state has groups of {} parameters, but the optimizer has {}", listed(sizes),
           listed(group_sizes()));
    }
    if (initial_lrs.size() != group_count())
      fail("initial_lrs has {} rates for {} groups", initial_lrs.size(), group_count());
    std::vector<StateDict> states(slots_.size());
    io::unpack(numbered(states), std::move(of_parameters));

    LoadPlan plan;
    std::vector<Slot> slots;
    slots.reserve(slots_.size());
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      slots.push_back(concerning(fmt::format("parameter {}", i), [&] {
        const std::int64_t steps = take_count(states[i]);
        return planned_slot(i, steps, std::move(states[i]), plan);
      }));
    }
    plan.finish = [this, slots = std::move(slots), initial_lrs,
                   load_options =
                       concerning("param_groups", [&] { return plan_options(options); })] {
      load_options(*this, false);
      refuse_capture("loads the state of an optimizer");
      slots_ = slots;
      revise();
      for (std::size_t group = 0; group < group_count(); ++group) {
        initial_lrs_[group] =
            initial_lrs[group] == unset ? std::nullopt : std::optional(initial_lrs[group]);
      }
      log_ = {{}, log_.times_given + 1};
    };
    return plan;
  });
}

}  // namespace ember::optim
