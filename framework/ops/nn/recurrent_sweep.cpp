// A recurrent layer as one node of the tape. Only the hidden state's product is taken step by step:
// that of the input, and each weight's gradient, is one product over all steps.

#include "framework/ops/nn/recurrent_sweep.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/recurrent.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/nn/composite_twin.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {
namespace {
namespace recurrence {

using V = const Variable&;

// In operations that can be differentiated again

Variables lstm_step(const RecurrentSweep& layer, V gates, V cell_before) {
  const Variables parts = chunk(gates, 4, 1);
  const Variable cell = sigmoid(parts[1]) * cell_before + sigmoid(parts[0]) * tanh(parts[2]);
  const Variable hidden = sigmoid(parts[3]) * tanh(cell);
  return {layer.weight_hr.defined() ? linear(hidden, layer.weight_hr) : hidden, cell};
}

Variables gru_step(V from_input, V from_hidden, V hidden_before) {
  const Variables x = chunk(from_input, 3, 1);
  const Variables h = chunk(from_hidden, 3, 1);
  const Variable candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {lerp(candidate, hidden_before, sigmoid(x[1] + h[1]))};
}

Variables next_states(const RecurrentSweep& layer, V from_input, const Variables& states) {
  if (layer.own_step) return layer.own_step(from_input, states);
  const Variable from_hidden = linear(states[0], layer.weight_hh, layer.bias_hh);
  return states.size() == 2 ? lstm_step(layer, from_input + from_hidden, states[1])
                            : gru_step(from_input, from_hidden, states[0]);
}

Variables composite(const RecurrentSweep& layer, V input, Variables states) {
  const Variable products = linear(input, layer.weight_ih, layer.bias_ih);
  // Each step's part of the product makes way for its output.
  Variables rows = unbind(products.to(autocast_wide(products.dtype())));
  for (std::size_t count = 0; count < rows.size(); ++count) {
    const std::size_t time = layer.is_reversed ? rows.size() - 1 - count : count;
    Variables next = next_states(layer, rows[time], states);
    for (std::size_t i = 0; layer.is_inside.defined() && i < next.size(); ++i)
      next[i] = where(layer.is_inside[static_cast<std::int64_t>(time)], next[i], states[i]);
    states = std::move(next);
    rows[time] = states[0];
  }
  states.insert(states.begin(), stack(rows));
  return states;
}

// By the kernels

/// The order of the node's inputs.
enum Input : std::uint8_t { sequence, weight_ih, weight_hh, bias_ih, bias_hh, hidden_0, cell_0 };

/// The kernel's descriptor, from what forward saved.
RecurrentLayer plan_for(const Variables& in, bool is_reversed, V is_inside, const Variables& kept) {
  return {.is_lstm = in.size() > cell_0,
          .is_reversed = is_reversed,
          .weight = contiguous(value_of(in[weight_hh]).tensor),
          .is_inside = is_inside.defined() ? contiguous(value_of(is_inside).tensor) : Tensor(),
          .gates = tensor_or_none(kept[0]),
          .hidden = tensor_or_none(kept[1]),
          .cells = tensor_or_none(kept[2]),
          .resettable = tensor_or_none(kept[3])};
}

Variables gradients(const Variables& g, const std::vector<bool>& wanted, const Variables& in,
                    bool is_reversed, V is_inside, const Variables& kept) {
  if (is_grad_enabled()) {
    return gradients_by_twin(g, wanted, in, [&](const Variables& own) {
      return composite({"",
                        own[weight_ih],
                        own[weight_hh],
                        own[bias_ih],
                        own[bias_hh],
                        {},
                        is_reversed,
                        is_inside},
                       own[sequence], {own.begin() + hidden_0, own.end()});
    });
  }
  const RecurrentLayer plan = plan_for(in, is_reversed, is_inside, kept);
  const DType narrow = plan.weight.dtype();
  const Tensor state = plan.cells.select(0, 0);
  const RecurrentGradients of{
      .output = contiguous(value_of(g[0]).tensor, narrow),
      .last_hidden = value_of(g[1]).tensor,
      .last_cell = plan.is_lstm ? value_of(g[2]).tensor : Tensor(),
      .input_product = plan.gates.empty_like(narrow),
      .hidden_product = plan.is_lstm ? Tensor() : plan.gates.empty_like(narrow),
      .first_hidden = state.empty_like(state.dtype()),
      .first_cell = plan.is_lstm ? state.empty_like(state.dtype()) : Tensor()};
  backend_for(state).recur_backward(plan, of);

  const auto as_rows = [](const Tensor& steps) { return Variable(steps).flatten(0, 1); };
  const Variable of_input = as_rows(of.input_product);
  const Variable of_hidden = as_rows(of.of_hidden_product());
  Variables found(in.size());
  if (wanted[sequence])
    found[sequence] = matmul(of_input, in[weight_ih]).view(in[sequence].shape());
  if (wanted[weight_ih]) found[weight_ih] = matmul(of_input.t(), in[sequence].flatten(0, 1));
  if (wanted[weight_hh]) {
    const Variable before = as_rows(plan.hidden.narrow(0, is_reversed ? 1 : 0, plan.steps()));
    found[weight_hh] = matmul(of_hidden.t(), before);
  }
  if (wanted[bias_ih]) found[bias_ih] = sum(of_input, 0);
  if (wanted[bias_hh])
    found[bias_hh] = plan.is_lstm && wanted[bias_ih] ? found[bias_ih].clone() : sum(of_hidden, 0);
  found[hidden_0] = Variable(of.first_hidden);
  if (plan.is_lstm) found[cell_0] = Variable(of.first_cell);
  return found;
}

/// The input and the parameters have one dtype. The final states have `state_dtype`.
Variables fused(const RecurrentSweep& layer, const Variables& in, DType state_dtype) {
  const Tensor& x = value_of(in[sequence]).tensor;
  const DType dtype = widened(x.dtype());
  const std::int64_t steps = x.size(0);
  const std::int64_t units = in[hidden_0].size(1);
  const auto room = [&](std::int64_t count, DType of) {
    return Variable(Tensor::empty({count, x.size(1), units}, of, x.device()));
  };
  const auto input_product = [&] {
    const NoGrad inside_the_node;
    return linear(in[sequence], in[weight_ih], in[bias_ih]).to(dtype).contiguous();
  };
  const Variables kept{input_product(), room(steps + 1, x.dtype()), room(steps + 1, dtype),
                       in.size() > cell_0 ? Variable() : room(steps, dtype)};
  RecurrentLayer plan = plan_for(in, layer.is_reversed, layer.is_inside, kept);
  plan.bias = in[bias_hh].defined() ? contiguous(value_of(in[bias_hh]).tensor, dtype)
                                    : filled({plan.weight.size(0)}, 0, dtype, x.device());
  plan.first_hidden = value_of(in[hidden_0]).tensor;
  plan.first_cell = value_of(in.back()).tensor;
  backend_for(x).recur(plan);

  // The results are copies, which the caller may change before backward.
  Variables results{Variable(copied(plan.hidden.narrow(0, layer.is_reversed ? 0 : 1, steps)))};
  const auto add_final = [&](const Tensor& states) {
    Tensor last = plan.first_hidden.empty_like(state_dtype);
    copy_into(plan.state_after(states, steps), last);
    results.emplace_back(std::move(last));
  };
  if (plan.is_lstm) add_final(plan.hidden);
  add_final(plan.cells);
  return record_all(
      layer.name, std::move(results),
      wrt_all(in, gradients, wanted_inputs, in, layer.is_reversed, layer.is_inside, kept));
}

/// A layer's parameters can be replaced, so they are checked at each call.
void check_parameters(const char* name, const Variables& in) {
  const Tensor& x = value_of(in[sequence]).tensor;
  const std::int64_t units = in[hidden_0].size(1);
  const std::int64_t gates = (in.size() > cell_0 ? 4 : 3) * units;
  const auto check = [&](const char* role, V parameter, const Shape& shape) {
    check_same_device(name, x, dense(name, parameter));
    if (parameter.dtype() == x.dtype() && parameter.shape() == shape) return;
    fail("{}: for this input, {} must be {} {}, but is {} {}", name, role, x.dtype(), shape,
         parameter.dtype(), parameter.shape());
  };
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  check("weight_ih", in[weight_ih], {gates, x.size(2)});
  check("weight_hh", in[weight_hh], {gates, units});
  if (in[bias_ih].defined()) check("bias_ih", in[bias_ih], {gates});
  if (in[bias_hh].defined()) check("bias_hh", in[bias_hh], {gates});
}

}  // namespace recurrence
}  // namespace

Variables RecurrentSweep::operator()(const Variable& input, const Variables& states) const {
  if (own_step || weight_hr.defined()) return recurrence::composite(*this, input, states);
  const ProfileOperation profiled(name);
  const DType state_dtype = autocast_wide(input.dtype());
  const AutocastOperands cast;
  Variables in{cast(input).contiguous(), cast.weight(weight_ih), cast.weight(weight_hh),
               cast.weight(bias_ih), cast.weight(bias_hh)};
  in.insert(in.end(), states.begin(), states.end());
  recurrence::check_parameters(name, in);
  return recurrence::fused(*this, in, state_dtype);
}

}  // namespace ember::detail
