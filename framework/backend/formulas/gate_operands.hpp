#pragma once

// The recurrent kernels' tensors as addresses, for gates-inl.hpp. `S` is the narrow type.

#include <cstdint>

#include "framework/backend/plans/recurrent.hpp"

namespace ember::detail {

template <class S>
struct GateOperands {
  using T = Widened<S>;

  explicit GateOperands(const RecurrentLayer& layer)
      : is_lstm(layer.is_lstm),
        is_reversed(layer.is_reversed),
        batch(layer.hidden.size(1)),
        units(layer.hidden.size(2)),
        is_inside(layer.is_inside.data_or_null<const bool>()),
        bias(layer.bias.data_or_null<const T>()),
        gates(layer.gates.data<T>()),
        hidden(layer.hidden.data<S>()),
        cells(layer.cells.data<T>()),
        resettable(layer.resettable.data_or_null<T>()) {}

  /// A step's number for one sequence.
  [[nodiscard]] constexpr std::int64_t item(std::int64_t time, std::int64_t row) const {
    return time * batch + row;
  }
  [[nodiscard]] constexpr bool is_padding(std::int64_t item) const {
    return is_inside != nullptr && !is_inside[item];
  }
  [[nodiscard]] constexpr std::int64_t gate_count() const { return is_lstm ? 4 : 3; }
  /// Where an item's states start.
  [[nodiscard]] constexpr std::int64_t before(std::int64_t item) const {
    return (is_reversed ? item + batch : item) * units;
  }
  [[nodiscard]] constexpr std::int64_t after(std::int64_t item) const {
    return (is_reversed ? item : item + batch) * units;
  }

  bool is_lstm;
  bool is_reversed;
  std::int64_t batch;
  std::int64_t units;
  const bool* is_inside;
  const T* bias;
  T* gates;
  S* hidden;
  T* cells;
  T* resettable;
};

template <class S>
struct GateGradients {
  using T = Widened<S>;

  explicit GateGradients(const RecurrentGradients& gradients)
      : output(gradients.output.data<const S>()),
        input_product(gradients.input_product.data<S>()),
        hidden_product(gradients.of_hidden_product().data<S>()),
        hidden(gradients.first_hidden.data<T>()),
        cell(gradients.first_cell.data_or_null<T>()) {}

  const S* output;
  S* input_product;
  S* hidden_product;
  /// These two are carried from step to step, and end as the gradients of the initial states.
  T* hidden;
  T* cell;
};

}  // namespace ember::detail
