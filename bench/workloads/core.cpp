// The cost of a call, dense training steps, matrix products and bags of embeddings.

#include "bench/workloads/common.hpp"

namespace bench {
namespace {

Workload tiny_add() {
  const Tensor a = uniform({16});
  const Tensor b = uniform({16});
  return calling({a, b}, [](const Tensors& in) { return in[0] + in[1]; });
}

Workload tiny_chain() {
  const Tensor start = uniform({16});
  const Tensor w = trainable(uniform({16}));
  const Tensor b = uniform({16});
  const auto pass = [=](const Tensors& in) {
    clear_grad(w);
    Tensor x = in[0];
    for (int i = 0; i < 100; ++i) x = lib::tanh(x * w + b);
    Tensor total = x.sum();
    total.backward();
    return total;
  };
  return with_gradients({w}, calling({start}, pass));
}

Workload large_chain() {
  const std::int64_t side = sized(1024, 32);
  const Tensor start = trainable(uniform({side, side}));
  const Tensor w = trainable(uniform({side}));
  const Tensor b = trainable(uniform({side}));
  const auto pass = [=](const Tensors& in) {
    for (const Tensor& leaf : {in[0], w, b}) clear_grad(leaf);
    Tensor x = in[0];
    for (int i = 0; i < 4; ++i) x = x * lib::sigmoid(x * w + b) + 0.5 * x * x;
    Tensor total = x.sum();
    total.backward();
    return total;
  };
  return with_gradients({start, w, b}, calling({start}, pass));
}

template <class Activation>
Workload mlp_step(const Extents& widths, std::int64_t batch, Activation activation) {
  Tensors parameters;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    const std::int64_t fan_in = widths[layer - 1];
    parameters.push_back(parameter({widths[layer], fan_in}, fan_in));
    parameters.push_back(parameter({widths[layer]}, fan_in));
  }
  const auto model = [=](const Tensor& input) {
    Tensor x = lib::linear(input, parameters[0], parameters[1]);
    for (std::size_t i = 2; i < parameters.size(); i += 2) {
      x = lib::linear(activation(x), parameters[i], parameters[i + 1]);
    }
    return x;
  };
  const Batches inputs([&] { return uniform({batch, widths.front()}); });
  const Batches labels([&] { return tensor_of(uniform_ids(batch, widths.back()), {batch}); });
  return training_step(model, parameters, inputs, labels);
}

Workload small_mlp_step() {
  return mlp_step({32, 64, 64, 4}, 32, [](const Tensor& x) { return lib::tanh(x); });
}

Workload relu_mlp_step(const Extents& widths, std::int64_t batch) {
  return mlp_step(widths, batch, [](const Tensor& x) { return lib::relu(x); });
}

Workload square_product(std::int64_t side, Precision precision = Precision::float32) {
  const Tensor a = stored_in(precision, uniform({side, side}));
  const Tensor b = stored_in(precision, uniform({side, side}));
  return within(0.02, precision,
                calling({a, b}, [](const Tensors& in) { return lib::matmul(in[0], in[1]); }));
}

Workload bag_forward(BagMode mode) {
  const Bags bags;
  return calling({bags.ids, bags.offsets}, [mode, table = bags.table](const Tensors& in) {
    return bag(in[0], table, in[1], mode);
  });
}

const Group core{
    {"tiny-add", tiny_add},
    {"tiny-chain", tiny_chain},
    {"chain-1m-train", large_chain},
    {"step-mlp-small", small_mlp_step},
    {"step-mlp", [] { return relu_mlp_step({784, 256, 128, 10}, sized(128, 4)); }},
    {"step-mlp-odd", [] { return relu_mlp_step({781, 251, 131, 11}, 125); }},
    {"step-mlp-x10", [] { return relu_mlp_step({784, 256, 128, 10}, 1280); }},
    {"matmul-odd", [] { return square_product(259); }},
    {"matmul-64", [] { return square_product(64); }},
    {"matmul-256", [] { return square_product(sized(256, 32)); }},
    {"matmul-1024", [] { return square_product(sized(1024, 96)); }},
    {"matmul-1024:bf16", [] { return square_product(sized(1024, 96), Precision::bf16); }},
    {"bag-sum", [] { return bag_forward(BagMode::sum); }},
    {"bag-mean", [] { return bag_forward(BagMode::mean); }},
    {"bag-max", [] { return bag_forward(BagMode::max); }},
    {"bag-sum-sgd", [] { return bag_step<SGD>(BagMode::sum); }},
};

}  // namespace
}  // namespace bench
