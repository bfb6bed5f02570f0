#pragma once

// Descriptors of the recurrent kernels. Their tensors are contiguous. Those marked "narrow" are
// operands of products, in any one float dtype, and the other floats have its widened dtype.

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// One layer of an LSTM or a GRU, in one direction, through all its time steps. There is at least
/// one step, and one unit.
struct RecurrentLayer {
  bool is_lstm = true;  ///< with 4 gates; a GRU has 3
  bool is_reversed = false;
  Tensor weight;          ///< narrow [gates * units, units], of the hidden state
  Tensor bias = {};       ///< [gates * units], of the same product; only forward reads it
  Tensor is_inside = {};  ///< optional bools [steps, batch, 1]: elsewhere the states stay
  /// The initial `hidden` and `cells`, [batch, units] in any dtype and strides. Only forward reads
  /// them.
  Tensor first_hidden = {};
  Tensor first_cell = {};

  // Forward writes these, and backward reads them.

  /// [steps, batch, gates * units]. It comes with the input's product, and leaves with the gates.
  Tensor gates;
  /// Narrow [steps + 1, batch, units]: the state on either side of each step.
  Tensor hidden;
  /// Likewise, an LSTM's cell state, or a GRU's hidden state before it is rounded.
  Tensor cells;
  /// For a GRU, [steps, batch, units]: the product that its reset gate scales.
  Tensor resettable = {};

  [[nodiscard]] std::int64_t steps() const { return gates.size(0); }
  /// The time of the step that follows `count` others.
  [[nodiscard]] std::int64_t time_of(std::int64_t count) const {
    return is_reversed ? steps() - 1 - count : count;
  }
  /// The part of `hidden` or `cells` that holds the state after `count` steps.
  [[nodiscard]] Tensor state_after(const Tensor& states, std::int64_t count) const {
    return states.select(0, is_reversed ? steps() - count : count);
  }
};

/// Those of states are [batch, units], and those of cells are for an LSTM alone.
struct RecurrentGradients {
  // Backward reads these. The last two have any dtype and strides.
  Tensor output;  ///< narrow [steps, batch, units]
  Tensor last_hidden;
  Tensor last_cell;

  // It writes these.
  Tensor input_product;   ///< narrow, in the shape of the gates
  Tensor hidden_product;  ///< likewise; undefined for an LSTM, where the two are equal
  Tensor first_hidden;
  Tensor first_cell;

  [[nodiscard]] const Tensor& of_hidden_product() const {
    return hidden_product.defined() ? hidden_product : input_product;
  }
};

}  // namespace ember::detail
