#include "framework/nn/recurrent.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/nn/init.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/dropout.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/nn/recurrent_sweep.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::nn {
namespace {

using V = const Variable&;

/// Which steps belong to which sequences: bools [steps, batch, 1], or undefined if all do.
Variable steps_inside(const char* name, V lengths, V sequences) {
  if (!lengths.defined()) return {};
  const DType dtype = detail::dense(name, lengths).dtype();
  if (is_floating(dtype) || dtype == DType::boolean ||
      lengths.shape() != Shape{sequences.size(1)}) {
    fail("{}: lengths must hold {} integers, one for each sequence, but is {} {}", name,
         sequences.size(1), dtype, lengths.shape());
  }
  const std::int64_t steps = sequences.size(0);
  const auto all_fit = [steps](V wide) { return all(logical_and(wide >= 0, wide <= steps)); };
  // A capture always gets a mask, so that a replay serves any lengths.
  if (detail::capture_listener == nullptr || !detail::holds(all_fit(lengths.to(DType::int64)))) {
    if (lengths.numel() == 0) return {};
    const auto [least, most] = std::ranges::minmax(lengths.to_vector<std::int64_t>());
    if (least < 0 || most > steps) {
      fail("{}: a length of {} is outside the input's {} steps", name, least < 0 ? least : most,
           steps);
    }
    if (least == steps) return {};
  }
  const Device device = sequences.device();
  return (arange(steps, {.device = device}).unsqueeze(1) < lengths.to(device)).unsqueeze(2);
}

/// A parameter that is uniform within `1 / sqrt(hidden_size)` of zero.
Variable drawn_for_gates(const char* name, const Shape& shape, std::int64_t hidden_size,
                         DType dtype, Device device) {
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  Variable value = detail::new_leaf(name, shape, {dtype, device, true});
  init::uniform_(value, -bound, bound);
  return value;
}

/// A cell's weight with this many `columns`, or its bias for none.
Variable cell_parameter(const char* name, std::int64_t gates, std::int64_t hidden_size,
                        std::optional<std::int64_t> columns, const RecurrentCellOptions& options) {
  if (hidden_size < 1 || columns.value_or(1) < 1) {
    fail("{}: input_size and hidden_size must be positive, but are {} and {}", name,
         columns.value_or(1), hidden_size);
  }
  if (!columns && !options.bias) return {};
  Shape shape{Shape{gates, hidden_size}.numel()};
  if (columns) shape.push_back(*columns);
  return drawn_for_gates(name, shape, hidden_size, options.dtype, options.device);
}

/// A given state or zeros. The last but one dimension of `shape` is the batch, which a state lacks
/// if the input does. Under Autocast states are float32, so that rounding does not build up.
Variable starting_state(const char* name, const char* argument, V given, V input, bool is_batched,
                        Shape shape) {
  const DType dtype = detail::autocast_wide(input.dtype());
  if (!given.defined()) return zeros(shape, {dtype, input.device()});
  detail::check_same_device(name, detail::value_of(input).tensor, detail::dense(name, given));
  if (!is_batched) shape.erase(shape.size() - 2);
  if (given.shape() != shape || detail::autocast_wide(given.dtype()) != dtype) {
    fail("{}: {} must be {} {}, but is {} {}", name, argument, input.dtype(), shape, given.dtype(),
         given.shape());
  }
  return (is_batched ? given : given.unsqueeze(-2)).to(dtype);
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
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const std::int64_t gates = Shape{cell.gates, hidden_size}.numel();
  const std::int64_t out = options.proj_size > 0 ? options.proj_size : hidden_size;
  for (std::int64_t i = 0; i < options.num_layers * directions; ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 0 ? "" : "_reverse");
    const auto drawn = [&](const char* kind, bool present, const Shape& shape) -> Variable& {
      if (!present) return parameter(kind + suffix, {});
      return parameter(kind + suffix, drawn_for_gates(cell.name, shape, hidden_size, options.dtype,
                                                      options.device));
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
  Variables results;
  const Variable output =
      with_hooks([&](V x) { return (results = run_layers(x, initial, lengths))[0]; }, input);
  results[0] = output;
  return results;
}

Variables Recurrent::run_layers(const Variable& input, const Variables& initial,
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
  const Variable is_inside = steps_inside(name, lengths, x);
  const auto cleared = [&](V all) { return is_inside.defined() ? where(is_inside, all, 0) : all; };

  std::vector<Variables> states(weights_.size());  // of each layer and direction
  for (std::size_t kind = 0; kind < initial.size(); ++kind) {
    const std::int64_t size = kind == 0 ? weights_[0].weight_hh.size(1) : hidden_size_;
    const Variables parts =
        unbind(starting_state(name, kind == 0 ? "h_0" : "c_0", initial[kind], input, is_batched,
                              {weights_.size(), x.size(1), size}));
    for (std::size_t i = 0; i < parts.size(); ++i) states[i].push_back(parts[i]);
  }
  const auto sweep = [&](std::size_t i, bool is_reversed) {
    const auto& [weight_ih, weight_hh, bias_ih, bias_hh, weight_hr] = weights_[i];
    detail::RecurrentSweep layer{name,    weight_ih, weight_hh,   bias_ih,
                                 bias_hh, weight_hr, is_reversed, is_inside};
    if (cell_.step != nullptr) {
      layer.own_step = [&](V from_input, const Variables& before) {
        return cell_.step(from_input, before, weights_[i]);
      };
    }
    const Variables swept = layer(x, states[i]);
    states[i].assign(swept.begin() + 1, swept.end());
    return swept[0];
  };
  x = cleared(x);  // a NaN in the padding would reach the weights' gradients
  for (std::size_t i = 0; i < weights_.size(); i += options_.bidirectional ? 2 : 1) {
    if (i > 0) x = dropout(x, {options_.dropout, is_training()});
    x = options_.bidirectional ? cat({sweep(i, false), sweep(i + 1, true)}, 2) : sweep(i, false);
  }
  x = cleared(x);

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
    : Recurrent({"LSTM", 4}, input_size, hidden_size, options) {}

LSTM::Result LSTM::operator()(const Variable& input, const Start& start) const {
  const Variables results = run(input, {start.h_0, start.c_0}, start.lengths);
  return {results[0], results[1], results[2]};
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent({"GRU", 3}, input_size, hidden_size, options) {
  if (options.proj_size != 0) fail("GRU: only an LSTM takes a proj_size");
}

GRU::Result GRU::operator()(const Variable& input, const Start& start) const {
  const Variables results = run(input, {start.h_0}, start.lengths);
  return {results[0], results[1]};
}

RecurrentCell::RecurrentCell(const char* name, std::int64_t gates, std::int64_t input_size,
                             std::int64_t hidden_size, const RecurrentCellOptions& options)
    : weight_ih(
          parameter("weight_ih", cell_parameter(name, gates, hidden_size, input_size, options))),
      weight_hh(
          parameter("weight_hh", cell_parameter(name, gates, hidden_size, hidden_size, options))),
      bias_ih(parameter("bias_ih", cell_parameter(name, gates, hidden_size, {}, options))),
      bias_hh(parameter("bias_hh", cell_parameter(name, gates, hidden_size, {}, options))),
      name_(name),
      input_size_(input_size),
      hidden_size_(hidden_size) {}

Variables RecurrentCell::step(const Variable& input, const Variables& states) const {
  Variables next;
  const auto forward = [&](V given) {
    const bool is_batched = detail::dense(name_, given).dim() == 2;
    if ((!is_batched && given.dim() != 1) || given.size(-1) != input_size_) {
      fail("{}: expected an input [batch, {}] or [{}], but got {}", name_, input_size_, input_size_,
           given.shape());
    }
    const Variable x = is_batched ? given : given.unsqueeze(0);
    Variables first;
    for (V state : states) {
      first.push_back(starting_state(name_, first.empty() ? "h" : "c", state, x, is_batched,
                                     {x.size(0), hidden_size_}));
    }
    next = detail::RecurrentSweep{name_, weight_ih, weight_hh, bias_ih, bias_hh}(x.unsqueeze(0),
                                                                                 first);
    next.erase(next.begin());
    for (Variable& state : next) state = is_batched ? state : state.squeeze(0);
    return next[0];
  };
  const Variable hidden = with_hooks(forward, input);
  next[0] = hidden;
  return next;
}

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size,
                   const RecurrentCellOptions& options)
    : RecurrentCell("LSTMCell", 4, input_size, hidden_size, options) {}

LSTMCell::State LSTMCell::operator()(const Variable& input, const State& state) const {
  const Variables next = step(input, {state.h, state.c});
  return {next[0], next[1]};
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size,
                 const RecurrentCellOptions& options)
    : RecurrentCell("GRUCell", 3, input_size, hidden_size, options) {}

Variable GRUCell::operator()(const Variable& input, const Variable& h) const {
  return step(input, {h})[0];
}

}  // namespace ember::nn
