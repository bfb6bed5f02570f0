// A custom optimizer's step, and what it gives to `update`.

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/ops/sparse.hpp"
#include "framework/optim/custom.hpp"
#include "framework/optim/optimizers/fed_number.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::optim {

using namespace detail;

namespace {

/// Undefined, dense, or if `is_lazy` perhaps coalesced. A table's dense equal is made without
/// counting its distinct rows, so a replay holds for any ids.
Variable gradient_to_step_by(const Variable& parameter, bool is_lazy) {
  Variable gradient;
  std::optional<DeferredGradient> deferred;
  leaf_of(parameter.state()).update_grad([&](GradientSum& sum) {
    if (sum.is_deferred() && !is_lazy) {
      deferred = *sum.deferred();
    } else {
      gradient = sum.total();
    }
  });
  if (deferred) {
    const Tensor table =
        filled(deferred->shape(), 0, deferred->upstream.dtype(), deferred->upstream.device());
    backend_for(table).add_by_id(*deferred, table);
    return Variable(table);
  }
  if (!gradient.defined() || !gradient.is_sparse()) return gradient;
  return is_lazy ? coalesce(gradient) : densify(gradient);
}

/// The reverse of `sampled`.
void put_entries(const Variable& values, const Pattern& entries, const Tensor& whole) {
  if (values.numel() == 0) return;
  const Tensor blocks = as_blocks(contiguous(whole), entries);
  const Tensor rows = contiguous(value_of(values).tensor, whole.dtype());
  backend_for(whole).put_rows(reshaped(rows, {entries.nnz(), blocks.size(1)}),
                              block_numbers(entries), blocks);
  if (!whole.is_contiguous()) copy_into(reshaped(blocks, whole.shape()), whole);
  whole.storage().bump_version();
}

}  // namespace

/// The options that parameters of one group on one device share within a step.
struct CustomOptimizer::FedOptions {
  struct Number {
    Tensor tensor;
    std::uint64_t version = 0;  ///< which moves if an `update` writes to it
  };

  std::size_t group = 0;
  Device device;
  std::map<std::string, Number, std::less<>> numbers = {};
};

void CustomOptimizer::take_step() {
  require_for_capture();
  const NoGrad no_grad;
  const NoAutocast full_precision;
  FedOptions fed;
  bool is_lazy = false;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (i == 0 || slot.group != slots_[i - 1].group)
      is_lazy = constant_option(slot.group, "lazy") != 0;
    const Variable gradient = gradient_to_step_by(slot.parameter, is_lazy);
    if (!gradient.defined()) {
      warn_if_replaced(slot);
      continue;
    }
    if (slot.group != fed.group || gradient.device() != fed.device)
      fed = {slot.group, gradient.device()};
    step_slot(i, gradient, fed);
    count_step(i);
  }
}

void CustomOptimizer::step_slot(std::size_t index, const Variable& gradient, FedOptions& fed) {
  const Variable& parameter = slots_[index].parameter;
  const DType dtype = widened(parameter.dtype());
  Step step(*this, index, fed);
  if (!gradient.is_sparse()) {
    const Variable wide = dtype == parameter.dtype() ? parameter : parameter.to(dtype);
    update(wide, gradient.to(dtype), step);
    if (dtype != parameter.dtype()) parameter.copy_(wide);
    return;
  }
  const auto [entries, stored] = value_of(gradient).sparse();
  const Tensor& whole = value_of(parameter).tensor;
  const Variable values(converted(sampled(whole, *entries), dtype));
  step.entries_ = entries;
  update(values, Variable(converted(stored, dtype)), step);
  put_entries(values, *entries, whole);
  for (const auto& [key, state] : step.entry_states_)
    put_entries(state, *entries, slots_[index].named_states.at(key));
}

void CustomOptimizer::count_step(std::size_t index) {
  ++slots_[index].steps;
  if (capture_listener == nullptr) return;
  const auto add = [self = OptimizerRef(*this), index](int steps) {
    static_cast<CustomOptimizer&>(*self).slots_[index].steps += steps;
  };
  capture_listener->log(
      {"count_step", static_cast<Optimizer*>(this), [add](void* /*value*/) { add(1); },
       [add](const void* /*value*/) { add(-1); }},
      index);
}

Variable CustomOptimizer::Step::operator[](std::string_view option) {
  const std::size_t group = slot().group;
  (void)optimizer_.option(group, option);  // it refuses an unknown name
  auto& [tensor, version] = fed_.numbers[std::string(option)];
  if (!tensor.defined() || tensor.storage().version() != version) {
    tensor = fed_number(optimizer_, fed_.device,
                        [group, key = std::string(option)](const Optimizer& self) {
                          return static_cast<const CustomOptimizer&>(self).option(group, key);
                        });
    version = tensor.storage().version();
  }
  return Variable(tensor);
}

double CustomOptimizer::Step::constant(std::string_view option) const {
  return optimizer_.constant_option(slot().group, option);
}

Variable CustomOptimizer::Step::count() {
  return Variable(fed_number(optimizer_, fed_.device, [index = index_](const Optimizer& self) {
    return static_cast<double>(static_cast<const CustomOptimizer&>(self).slots_[index].steps + 1);
  }));
}

bool CustomOptimizer::Step::is_first() const {
  // Only loading makes it true again, and that ends every program.
  if (slot().steps == 0 && capture_listener != nullptr) capture_listener->discard();
  return slot().steps == 0;
}

Variable CustomOptimizer::Step::state(std::string_view name) {
  const Tensor& whole = whole_state(name, slot().parameter.shape());
  if (!entries_) return Variable(whole);
  Variable& values = entry_states_[std::string(name)];
  if (!values.defined()) values = Variable(sampled(whole, *entries_));
  return values;
}

Variable CustomOptimizer::Step::state(std::string_view name, const Shape& shape) {
  if (entries_) {
    fail("{}: the state {} has a shape of its own, but a lazy step needs the parameter's",
         optimizer_.name(), in_quotes(name));
  }
  return Variable(whole_state(name, shape));
}

const Tensor& CustomOptimizer::Step::whole_state(std::string_view name, const Shape& shape) {
  const Tensor& parameter = value_of(slot().parameter).tensor;
  const DType dtype = widened(parameter.dtype());
  auto& states = slot().named_states;
  auto found = states.find(name);
  if (found == states.end()) {
    if (name.empty() || name == "step" || name.find('.') != std::string_view::npos) {
      fail("{}: the name {} of a state is empty, has a dot, or is \"step\"", optimizer_.name(),
           in_quotes(name));
    }
    if (parameter.shard() != nullptr && (shape.size() == 0 || shape[0] != parameter.size(0))) {
      fail("{}: the state {} has shape {}, but must have the {} rows of its sharded parameter",
           optimizer_.name(), in_quotes(name), shape, parameter.size(0));
    }
    if (slot().steps > 0) {
      warn_once(fmt::format("late state {} of {}", name, optimizer_.name()),
                fmt::format("{}: the state {} starts from zeros after {} steps; a state that was "
                            "loaded may have lacked it",
                            optimizer_.name(), in_quotes(name), slot().steps));
    }
    found = states.emplace(name, filled(shape, 0, dtype, parameter.device())).first;
  } else if (Tensor& state = found->second; state.shape() != shape) {
    fail("{}: the state {} has shape {}, but the step asks for {}", optimizer_.name(),
         in_quotes(name), state.shape(), shape);
  } else if (state.dtype() != dtype || state.device() != parameter.device()) {
    state = on_device(converted(state, dtype), parameter.device());  // after Module::to
  } else {
    return state;
  }
  found->second.shard_like(parameter);
  optimizer_.revise();
  if (capture_listener != nullptr) capture_listener->discard();
  return found->second;
}

}  // namespace ember::optim
