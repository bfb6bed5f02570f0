#include "framework/nn/recurrent.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/nn/init.hpp"
#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/dropout.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::nn {
namespace {

using V = const Variable&;
using Weights = Recurrent::Weights;

Variables lstm_step(V from_input, const Variables& states, const Weights& weights) {
  const Variables gates =
      chunk(linear(states[0], weights.weight_hh, weights.bias_hh) + from_input, 4, 1);
  const Variable cell = sigmoid(gates[1]) * states[1] + sigmoid(gates[0]) * tanh(gates[2]);
  const Variable hidden = sigmoid(gates[3]) * tanh(cell);
  return {weights.weight_hr.defined() ? linear(hidden, weights.weight_hr) : hidden, cell};
}

Variables gru_step(V from_input, const Variables& states, const Weights& weights) {
  const Variables x = chunk(from_input, 3, 1);
  const Variables h = chunk(linear(states[0], weights.weight_hh, weights.bias_hh), 3, 1);
  const Variable candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {lerp(candidate, states[0], sigmoid(x[1] + h[1]))};
}

/// Which steps belong to which sequences.
class SequenceMask {
 public:
  SequenceMask(const char* name, V lengths, V sequences) : shortest_(sequences.size(0)) {
    if (!lengths.defined()) return;
    const DType dtype = detail::dense(name, lengths).dtype();
    if (is_floating(dtype) || dtype == DType::boolean ||
        lengths.shape() != Shape{sequences.size(1)}) {
      fail("{}: lengths must hold {} integers, one for each sequence, but is {} {}", name,
           sequences.size(1), dtype, lengths.shape());
    }
    const std::int64_t steps = sequences.size(0);
    const auto all_fit = [steps](V wide) { return all(logical_and(wide >= 0, wide <= steps)); };
    if (detail::capture_listener != nullptr && detail::holds(all_fit(lengths.to(DType::int64)))) {
      shortest_ = 0;  // so that a replay serves any lengths
    } else {
      for (const std::int64_t length : lengths.to_vector<std::int64_t>()) {
        if (length < 0 || length > steps)
          fail("{}: a length of {} is outside the input's {} steps", name, length, steps);
        shortest_ = std::min(shortest_, length);
      }
    }
    if (shortest_ == steps) return;
    const Device device = sequences.device();
    is_inside_ = (arange(steps, {.device = device}).unsqueeze(1) < lengths.to(device)).unsqueeze(2);
  }

  /// [steps, batch, size] with zeros for its padding.
  [[nodiscard]] Variable cleared(V x) const {
    return is_inside_.defined() ? where(is_inside_, x, 0) : x;
  }

  /// A sequence that lacks this step keeps its states.
  void advance(std::int64_t step, Variables& states, Variables next) const {
    for (std::size_t i = 0; step >= shortest_ && i < next.size(); ++i)
      next[i] = where(is_inside_[step], next[i], states[i]);
    states = std::move(next);
  }

 private:
  std::int64_t shortest_;
  Variable is_inside_;  ///< [steps, batch, 1], if there is any padding
};

/// Under Autocast the gates and the states are float32, so that rounding does not build up over the
/// steps.
Variable wide(V x) { return x.to(detail::autocast_wide(x.dtype())); }

/// A given state or zeros, for each layer and direction. `shape` has a batch dimension.
Variables starting_states(const char* name, const char* argument, V given, V input, Shape shape) {
  const DType dtype = detail::autocast_wide(input.dtype());
  if (!given.defined()) return unbind(zeros(shape, {dtype, input.device()}));
  detail::check_same_device(name, detail::value_of(input).tensor, detail::dense(name, given));
  if (input.dim() == 2) shape.erase(1);
  if (given.shape() != shape || detail::autocast_wide(given.dtype()) != dtype) {
    fail("{}: {} must be {} {}, but is {} {}", name, argument, input.dtype(), shape, given.dtype(),
         given.shape());
  }
  return unbind(wide(input.dim() == 2 ? given.unsqueeze(1) : given));
}

}  // namespace

Recurrent::Recurrent(const Cell& cell, std::int64_t input_size, std::int64_t hidden_size,
                     const RecurrentOptions& options)
    : cell_(cell), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  if (input_size < 1 || hidden_size < 1 || options.num_layers < 1) {
    fail("{}: input_size, hidden_size and num_layers must be positive, but are {}, {} and {}",
         cell.name, input_size, hidden_size, options.num_layers);
  }
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("{}: dropout must be from 0 to 1, but is {}", cell.name, options.dropout);
  if (options.proj_size < 0 || options.proj_size >= hidden_size) {
    fail("{}: proj_size must be from 0 to below the hidden_size of {}, but is {}", cell.name,
         hidden_size, options.proj_size);
  }
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const std::int64_t gates = Shape{cell.gates, hidden_size}.numel();
  const std::int64_t out = options.proj_size > 0 ? options.proj_size : hidden_size;
  for (std::int64_t i = 0; i < options.num_layers * directions; ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 0 ? "" : "_reverse");
    const auto drawn = [&](const char* kind, bool present, const Shape& shape) -> Variable& {
      if (!present) return parameter(kind + suffix, {});
      const Variable value =
          detail::new_leaf(cell.name, shape, {options.dtype, options.device, true});
      init::uniform_(value, -bound, bound);
      return parameter(kind + suffix, value);
    };
    weights_.push_back(
        {drawn("weight_ih", true, {gates, i < directions ? input_size : directions * out}),
         drawn("weight_hh", true, {gates, out}), drawn("bias_ih", options.bias, {gates}),
         drawn("bias_hh", options.bias, {gates}),
         drawn("weight_hr", options.proj_size > 0, {out, hidden_size})});
  }
}

Variables Recurrent::run(const Variable& input, const Variables& initial,
                         const Variable& lengths) const {
  const char* const name = cell_.name;
  const bool is_batched = detail::dense(name, input).dim() == 3;
  const bool is_transposed = is_batched && options_.batch_first;
  if ((!is_batched && input.dim() != 2) || input.size(-1) != input_size_ ||
      input.size(is_transposed ? 1 : 0) == 0) {
    fail("{}: expected an input [{}, {}] or [steps, {}] with at least one step, but got {}", name,
         options_.batch_first ? "batch, steps" : "steps, batch", input_size_, input_size_,
         input.shape());
  }
  Variable x = is_transposed ? input.transpose(0, 1) : is_batched ? input : input.unsqueeze(1);
  const std::int64_t steps = x.size(0);
  const SequenceMask mask(name, lengths, x);

  std::vector<Variables> states(weights_.size());  // of each layer and direction
  for (std::size_t kind = 0; kind < initial.size(); ++kind) {
    const std::int64_t size = kind == 0 ? weights_[0].weight_hh.size(1) : hidden_size_;
    const Variables parts = starting_states(name, kind == 0 ? "h_0" : "c_0", initial[kind], input,
                                            {weights_.size(), x.size(1), size});
    for (std::size_t i = 0; i < parts.size(); ++i) states[i].push_back(parts[i]);
  }
  const auto sweep = [&](std::size_t i, bool is_reversed) {
    // One product serves all steps. Each step's part of it then makes way for its output.
    Variables rows = unbind(wide(linear(x, weights_[i].weight_ih, weights_[i].bias_ih)));
    for (std::int64_t count = 0; count < steps; ++count) {
      const std::int64_t step = is_reversed ? steps - 1 - count : count;
      Variable& row = rows[static_cast<std::size_t>(step)];
      mask.advance(step, states[i], cell_.step(row, states[i], weights_[i]));
      row = states[i][0];
    }
    return stack(rows);
  };
  x = mask.cleared(x);  // a NaN in the padding would reach the weights' gradients
  for (std::size_t i = 0; i < weights_.size(); i += options_.bidirectional ? 2 : 1) {
    if (i > 0) x = dropout(x, {options_.dropout, is_training()});
    x = options_.bidirectional ? cat({sweep(i, false), sweep(i + 1, true)}, 2) : sweep(i, false);
  }
  x = mask.cleared(x);

  Variables results{is_transposed ? x.transpose(0, 1) : x};
  for (std::size_t kind = 0; kind < initial.size(); ++kind) {
    Variables parts;
    for (const Variables& own : states) parts.push_back(own[kind]);
    results.push_back(stack(parts));
  }
  for (Variable& result : results)
    result = (is_batched ? result : result.squeeze(1)).to(detail::autocast_narrow(result.dtype()));
  return results;
}

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent({"LSTM", 4, lstm_step}, input_size, hidden_size, options) {}

LSTM::Result LSTM::operator()(const Variable& input, const Start& start) const {
  const Variables results = run(input, {start.h_0, start.c_0}, start.lengths);
  return {results[0], results[1], results[2]};
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent({"GRU", 3, gru_step}, input_size, hidden_size, options) {
  if (options.proj_size != 0) fail("GRU: only an LSTM takes a proj_size");
}

GRU::Result GRU::operator()(const Variable& input, const Start& start) const {
  const Variables results = run(input, {start.h_0}, start.lengths);
  return {results[0], results[1]};
}

}  // namespace ember::nn
