#pragma once

#include <functional>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// One layer of an LSTM or a GRU, in one direction. Biases and the projection may be undefined.
struct RecurrentSweep {
  const char* name;
  Variable weight_ih;
  Variable weight_hh;
  Variable bias_ih;
  Variable bias_hh;
  Variable weight_hr = {};
  bool is_reversed = false;
  Variable is_inside = {};  ///< optional bools [steps, batch, 1]: elsewhere the states stay
  /// Optional: the arithmetic of another kind of cell.
  std::function<Variables(const Variable& from_input, const Variables& states)> own_step = {};

  /// For `input` [steps, batch, size] with at least one step, and checked `states` [batch, size]:
  /// an LSTM's hidden and cell states, or a GRU's one. Returns the hidden state after each step and
  /// then the final states, which under Autocast are float32.
  [[nodiscard]] Variables operator()(const Variable& input, const Variables& states) const;
};

}  // namespace ember::detail
