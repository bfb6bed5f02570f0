// The fused recurrent layers against their definitions, at sizes that take several tiles.

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// The outputs of one layer, from a state of zeros.
Variable by_definition(const nn::Recurrent::Weights& weights, const Variable& input) {
  const std::int64_t units = weights.weight_hh.size(1);
  Variable h = zeros({input.size(1), units}, {input.dtype()});
  Variable c = h;
  Variables outputs;
  for (const Variable& x : unbind(input)) {
    const Variables a = split(linear(x, weights.weight_ih, weights.bias_ih), units, 1);
    const Variables b = split(linear(h, weights.weight_hh, weights.bias_hh), units, 1);
    const Variable first = sigmoid(a[0] + b[0]);
    const Variable keep = sigmoid(a[1] + b[1]);
    if (a.size() == 4) {
      c = keep * c + first * tanh(a[2] + b[2]);
      h = sigmoid(a[3] + b[3]) * tanh(c);
    } else {
      h = keep * h + (1 - keep) * tanh(a[2] + first * b[2]);
    }
    outputs.push_back(h);
  }
  return stack(outputs);
}

/// `output`, and its gradients by the input and the parameters.
Variables with_recurrent_gradients(const nn::Module& layer, const Variable& x,
                                   const Variable& output, bool create_graph = false) {
  Variables inputs = layer.parameters();
  inputs.push_back(x);
  Variables found =
      grad(output.to(x.dtype()).square().sum(), inputs, {.create_graph = create_graph});
  found.push_back(output);
  return found;
}

void check_all_near(const Variables& found, const Variables& expected, double tolerance) {
  REQUIRE(found.size() == expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    CAPTURE(i);
    const Variable wanted = expected[i].detach().to(DType::float64);
    const Variable error = found[i].detach().to(DType::float64) - wanted;
    CHECK(vector_norm(error).item() <= tolerance * vector_norm(wanted).item());
  }
}

}  // namespace

TEST_CASE_TEMPLATE("a fused recurrent layer follows its definition", Layer, nn::LSTM, nn::GRU) {
  manual_seed(0);
  for (const std::int64_t batch : {1, 7, 51}) {
    for (const std::int64_t units : {1, 65, 150}) {
      CAPTURE(batch);
      CAPTURE(units);
      const Layer layer(5, units);
      const Variable x = randn({3, batch, 5}, {.requires_grad = true});
      const Variables expected =
          with_recurrent_gradients(layer, x, by_definition(layer.all_weights()[0], x));
      check_all_near(with_recurrent_gradients(layer, x, layer(x).output), expected, 1e-4);
      check_all_near(with_recurrent_gradients(layer, x, layer(x).output, true), expected, 1e-4);
      if (units == 1) continue;  // a lone sum may cancel down to bfloat16's rounding
      const Autocast mixed;
      check_all_near(with_recurrent_gradients(layer, x, layer(x).output), expected, 0.03);
    }
  }
}

TEST_CASE_TEMPLATE("a recurrent layer computes in 16-bit floats", Layer, nn::LSTM, nn::GRU) {
  manual_seed(0);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Layer layer(5, 70, {.dtype = dtype});
    const Variable x = randn({3, 9, 5}, {.dtype = dtype, .requires_grad = true});
    const Variables found = with_recurrent_gradients(layer, x, layer(x).output);
    for (const Variable& result : found) CHECK(result.dtype() == dtype);
    layer.to(DType::float32);
    const Variable wide = x.detach().to(DType::float32).requires_grad_();
    check_all_near(found, with_recurrent_gradients(layer, wide, layer(wide).output), 0.03);
  }
}

TEST_CASE_TEMPLATE("a recurrent layer has the same bits on any number of threads", Layer, nn::LSTM,
                   nn::GRU) {
  const Layer layer(5, 150, {.bidirectional = true});
  const Variable x = randn({3, 51, 5}, {.requires_grad = true});
  const int threads = get_num_threads();
  set_num_threads(1);
  const Variables expected = with_recurrent_gradients(layer, x, layer(x).output);
  for (const int count : {2, 3, 8}) {
    set_num_threads(count);
    check_all_near(with_recurrent_gradients(layer, x, layer(x).output), expected, 0);
  }
  set_num_threads(threads);
}

TEST_CASE("an LSTM with lengths and states has second derivatives") {
  const nn::LSTM lstm(2, 2, {.bidirectional = true, .dtype = DType::float64});
  const auto model = [&](const Variables& in) {
    const auto [output, h_n, c_n] = lstm(in[0], {in[1], in[2], ints({3, 1})});
    return Variables{output, h_n, c_n};
  };
  const RandomOptions varied{.dtype = DType::float64, .requires_grad = true};
  const Variables inputs{randn({3, 2, 2}, varied), randn({2, 2, 2}, varied),
                         randn({2, 2, 2}, varied)};
  CHECK(gradcheck(model, inputs));
  CHECK(gradgradcheck(model, inputs));
}

TEST_CASE("a cell's steps are its layer's, also where a state depends on the weights") {
  nn::LSTMCell cell(3, 4, {.dtype = DType::float64});
  const Variable x = randn({3, 2, 3}, {.dtype = DType::float64, .requires_grad = true});
  Variable none;
  const nn::Recurrent::Weights weights{cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh,
                                       none};
  for (const bool create_graph : {false, true}) {
    nn::LSTMCell::State state;
    Variables outputs;
    for (const Variable& step : unbind(x)) outputs.push_back((state = cell(step, state)).h);
    check_all_near(with_recurrent_gradients(cell, x, stack(outputs), create_graph),
                   with_recurrent_gradients(cell, x, by_definition(weights, x)), 1e-12);
  }
}

TEST_CASE("a recurrent layer's output may be changed before backward") {
  const nn::GRU gru(2, 3);
  const Variable x = randn({4, 2, 2}, {.requires_grad = true});
  const Variable output = gru(x).output;
  output *= 2;
  check_all_near(with_recurrent_gradients(gru, x, output),
                 with_recurrent_gradients(gru, x, gru(x).output * 2), 1e-6);
}

TEST_CASE("a compiled LSTM replays with new inputs and lengths") {
  nn::LSTM lstm(3, 4, {.bidirectional = true});
  const auto step = [&](const Variables& in) {
    const Variable output = lstm(in[0], {.lengths = in[1]}).output;
    return grad(output.square().sum(), {lstm.all_weights()[1].weight_hh})[0];
  };
  const auto compiled = compile(step);
  for (int call = 0; call < 5; ++call) {
    const Variable x = randn({4, 2, 3});
    const Variable lengths = ints({4, 4 - call});
    check_all_near({compiled({x, lengths})}, {step({x, lengths})}, 0);
  }
  CHECK(compiled.stats().replays > 0);
}

TEST_CASE("recurrent layers and cells run forward hooks") {
  nn::GRU gru(2, 3);
  nn::LSTMCell cell(2, 3);
  const Variable x = randn({4, 2});
  const Variables expected{-gru(x).output, -cell(x).h, cell(x).c};
  const auto negate = [](const nn::Module&, const Variables&, const Variable& y) { return -y; };
  [[maybe_unused]] const auto first = gru.register_forward_hook(negate);
  [[maybe_unused]] const auto second = cell.register_forward_hook(negate);
  check_all_near({gru(x).output, cell(x).h, cell(x).c}, expected, 0);
}

TEST_CASE("cells refuse what does not fit them") {
  nn::LSTMCell cell(2, 3);
  CHECK_REFUSED(cell(ones({1, 1, 2})), "LSTMCell: expected an input [batch, 2] or [2]");
  CHECK_REFUSED(cell(ones({4, 2}), {.c = ones({3})}), "c must be float32 [4, 3]");
  CHECK_REFUSED(cell(ones({2}, {DType::float64})), "weight_ih must be float64 [12, 2]");
  cell.weight_hh = ones({12, 2});
  CHECK_REFUSED(cell(ones({2})), "weight_hh must be float32 [12, 3], but is float32 [12, 2]");
  CHECK_REFUSED(nn::GRUCell(2, 0), "must be positive, but are 2 and 0");
}

TEST_CASE("a subclass of Recurrent brings a cell of its own") {
  struct RunningSum : ember::nn::Recurrent {
    RunningSum() : Recurrent({"RunningSum", 1, step}, 2, 3, {}) {}
    static ember::Variables step(const ember::Variable& from_input, const ember::Variables& states,
                                 const Weights& /*weights*/) {
      return {from_input + states[0]};
    }
    using Recurrent::run;
  };
  const RunningSum layer;
  const ember::Variable x = ember::randn({4, 1, 2});
  const auto& weights = layer.all_weights()[0];
  CHECK(ember::check_close(layer.run(x, {ember::Variable()}, {})[0],
                           cumsum(linear(x, weights.weight_ih, weights.bias_ih), 0)));
}
