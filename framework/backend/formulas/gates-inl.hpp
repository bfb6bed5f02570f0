// The gates of an LSTM and a GRU at one time step, in PyTorch's order. Like float-inl.hpp, a back
// end includes this inside a namespace where its numbers have arithmetic, after gate_operands.hpp.
//
// `at(address)` loads one unit or a vector of them, widened, and `at.put(value, address)` stores
// it.

template <class V>
EMBER_FORMULA V sigmoid_gate(V x) {
  return 1 / (1 + exp(-x));
}

/// `product` is that of the hidden state, at this unit of the first gate. Its gates lie `pitch`
/// apart.
template <class Lanes, class S, class P>
EMBER_FORMULA void gates_forward(Lanes at, const GateOperands<S>& layer, std::int64_t item,
                                 std::int64_t unit, const P* product, std::int64_t pitch) {
  const std::int64_t n = layer.units;
  const std::int64_t before = layer.before(item) + unit;
  const std::int64_t after = layer.after(item) + unit;
  const auto old = at(layer.cells + before);
  if (layer.is_padding(item)) {
    at.put(old, layer.cells + after);
    at.put(at(layer.hidden + before), layer.hidden + after);
    if (!layer.is_lstm) at.put(decltype(old)(0), layer.resettable + item * n + unit);
    return;
  }
  auto* const gates = layer.gates + item * layer.gate_count() * n + unit;
  const auto* const bias = layer.bias + unit;
  // An LSTM's input and forget gates, or a GRU's reset and update gates.
  const auto first = sigmoid_gate(at(gates) + (at(product) + at(bias)));
  const auto keep = sigmoid_gate(at(gates + n) + (at(product + pitch) + at(bias + n)));
  const auto third = at(product + 2 * pitch) + at(bias + 2 * n);
  const auto candidate = tanh(at(gates + 2 * n) + (layer.is_lstm ? third : first * third));
  if (layer.is_lstm) {
    const auto out = sigmoid_gate(at(gates + 3 * n) + (at(product + 3 * pitch) + at(bias + 3 * n)));
    const auto cell = keep * old + first * candidate;
    at.put(out, gates + 3 * n);
    at.put(cell, layer.cells + after);
    at.put(out * tanh(cell), layer.hidden + after);
  } else {
    const auto hidden = keep * old + (1 - keep) * candidate;
    at.put(third, layer.resettable + item * n + unit);
    at.put(hidden, layer.cells + after);
    at.put(hidden, layer.hidden + after);
  }
  at.put(first, gates);
  at.put(keep, gates + n);
  at.put(candidate, gates + 2 * n);
}

/// `of.hidden` comes with all that later steps pass back. It leaves with what reaches the state
/// before this step, other than through the product.
template <class Lanes, class S>
EMBER_FORMULA void gates_backward(Lanes at, const GateOperands<S>& layer,
                                  const GateGradients<S>& of, std::int64_t time, std::int64_t row,
                                  std::int64_t unit) {
  const std::int64_t n = layer.units;
  const std::int64_t item = layer.item(time, row);
  const std::int64_t state = row * n + unit;
  const std::int64_t start = item * layer.gate_count() * n + unit;
  S* const of_input = of.input_product + start;
  S* const of_hidden = of.hidden_product + start;
  const auto g = at(of.hidden + state) + at(of.output + item * n + unit);
  const decltype(g) zero = 0;
  if (layer.is_padding(item)) {
    at.put(g, of.hidden + state);
    for (std::int64_t gate = 0; gate < layer.gate_count(); ++gate) {
      at.put(zero, of_input + gate * n);
      at.put(zero, of_hidden + gate * n);
    }
    return;
  }
  const auto* const gates = layer.gates + start;
  const auto first = at(gates);
  const auto keep = at(gates + n);
  const auto candidate = at(gates + 2 * n);
  const auto old = at(layer.cells + layer.before(item) + unit);
  if (layer.is_lstm) {
    const auto out = at(gates + 3 * n);
    const auto squashed = tanh(at(layer.cells + layer.after(item) + unit));
    const auto of_cell = at(of.cell + state) + g * out * (1 - squashed * squashed);
    at.put(of_cell * candidate * (1 - first) * first, of_input);
    at.put(of_cell * old * (1 - keep) * keep, of_input + n);
    at.put(of_cell * first * (1 - candidate * candidate), of_input + 2 * n);
    at.put(g * squashed * (1 - out) * out, of_input + 3 * n);
    at.put(of_cell * keep, of.cell + state);
    at.put(zero, of.hidden + state);
  } else {
    const auto of_candidate = g * (1 - keep) * (1 - candidate * candidate);
    const auto of_reset =
        of_candidate * at(layer.resettable + item * n + unit) * (1 - first) * first;
    const auto of_update = g * (old - candidate) * (1 - keep) * keep;
    at.put(of_reset, of_input);
    at.put(of_update, of_input + n);
    at.put(of_candidate, of_input + 2 * n);
    at.put(of_reset, of_hidden);
    at.put(of_update, of_hidden + n);
    at.put(of_candidate * first, of_hidden + 2 * n);
    at.put(g * keep, of.hidden + state);
  }
}
