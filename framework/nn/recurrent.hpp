#pragma once

#include <cstdint>
#include <vector>

#include "framework/nn/module.hpp"

namespace ember::nn {

/// The options of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< between the layers, in training
  bool bidirectional = false;
  std::int64_t proj_size = 0;  ///< for an LSTM: if positive, the hidden state is projected to it
  Device device = {};
  DType dtype = DType::float32;
};

/// What `LSTM` and `GRU` share. The input is [steps, batch, input_size], with `batch_first` [batch,
/// steps, input_size], or [steps, input_size]. A state is [layers * directions, batch, size], and
/// zeros by default. All parameters start uniform within `1 / sqrt(hidden_size)` of zero.
///
/// With integer `lengths` [batch], in any order, each sequence ends at its own length, as a packed
/// one does in PyTorch: its final state is from there, and its output beyond is zero.
class Recurrent : public detail::HookedLayer {
 public:
  /// Those of one layer and direction, which are saved as "weight_ih_l0_reverse" and so on.
  struct Weights {
    Variable& weight_ih;
    Variable& weight_hh;
    Variable& bias_ih;
    Variable& bias_hh;
    Variable& weight_hr;
  };
  /// In the order of the states' first dimension.
  [[nodiscard]] const std::vector<Weights>& all_weights() const { return weights_; }

 protected:
  /// A kind of layer.
  struct Cell {
    const char* name;
    std::int64_t gates;
    /// The next states, from the input's part of the gates. The first is also the output. Without
    /// it, two states make an LSTM and one a GRU.
    Variables (*step)(const Variable& from_input, const Variables& states,
                      const Weights& weights) = nullptr;
  };

  Recurrent(const Cell& cell, std::int64_t input_size, std::int64_t hidden_size,
            const RecurrentOptions& options);

  /// Returns the output and then the final states.
  [[nodiscard]] Variables run(const Variable& input, const Variables& initial,
                              const Variable& lengths) const;

 private:
  /// That, without the hooks.
  [[nodiscard]] Variables run_layers(const Variable& input, const Variables& initial,
                                     const Variable& lengths) const;

  Cell cell_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  RecurrentOptions options_;
  std::vector<Weights> weights_;
};

/// Long short-term memory: `auto [output, h_n, c_n] = lstm(x, {.lengths = lengths})`.
class LSTM : public Recurrent {
 public:
  /// The initial state, zeros by default, and each sequence's length.
  struct Start {
    Variable h_0 = {};
    Variable c_0 = {};
    Variable lengths = {};
  };
  /// The outputs and the final state.
  struct Result {
    Variable output;  ///< the last layer's hidden state at each step, its directions side by side
    Variable h_n;
    Variable c_n;
  };

  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  [[nodiscard]] Result operator()(const Variable& input, const Start& start) const;
  [[nodiscard]] Result operator()(const Variable& input) const { return (*this)(input, {}); }
};

/// Gated recurrent units: `auto [output, h_n] = gru(x)`.
class GRU : public Recurrent {
 public:
  /// The initial state, zeros by default, and each sequence's length.
  struct Start {
    Variable h_0 = {};
    Variable lengths = {};
  };
  /// The outputs and the final state.
  struct Result {
    Variable output;  ///< as an LSTM's
    Variable h_n;
  };

  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  [[nodiscard]] Result operator()(const Variable& input, const Start& start) const;
  [[nodiscard]] Result operator()(const Variable& input) const { return (*this)(input, {}); }
};

/// The options of `LSTMCell` and `GRUCell`.
struct RecurrentCellOptions {
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// What `LSTMCell` and `GRUCell` share. Each takes one step of its layer, for an input [batch,
/// input_size] or [input_size]. A state is [batch, hidden_size] or [hidden_size], and zeros by
/// default. Under Autocast the states are float32.
class RecurrentCell : public detail::HookedLayer {
 public:
  Variable& weight_ih;
  Variable& weight_hh;
  Variable& bias_ih;
  Variable& bias_hh;

 protected:
  RecurrentCell(const char* name, std::int64_t gates, std::int64_t input_size,
                std::int64_t hidden_size, const RecurrentCellOptions& options);

  /// Returns the next states.
  [[nodiscard]] Variables step(const Variable& input, const Variables& states) const;

 private:
  const char* name_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
};

/// One step of an `LSTM`: `state = cell(x, state)`.
class LSTMCell : public RecurrentCell {
 public:
  /// The hidden state and the cell state.
  struct State {
    Variable h = {};
    Variable c = {};
  };

  LSTMCell(std::int64_t input_size, std::int64_t hidden_size,
           const RecurrentCellOptions& options = {});

  [[nodiscard]] State operator()(const Variable& input, const State& state) const;
  [[nodiscard]] State operator()(const Variable& input) const { return (*this)(input, {}); }
};

/// One step of a `GRU`: `h = cell(x, h)`.
class GRUCell : public RecurrentCell {
 public:
  GRUCell(std::int64_t input_size, std::int64_t hidden_size,
          const RecurrentCellOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& input, const Variable& h = {}) const;
};

}  // namespace ember::nn
