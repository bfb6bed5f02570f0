// Convolutions with their gradients, and the training step of a small image classifier.

#include "bench/workloads/common.hpp"
#include "conv_adapter.hpp"

namespace bench {
namespace {

Tensor images(const Extents& shape) { return channels_last(uniform(shape)); }

Tensor kernels(std::int64_t filters, std::int64_t channels) {
  return trainable(channels_last(parameter({filters, channels, 3, 3}, channels * 9).detach()));
}

Workload conv_train(std::int64_t groups) {
  const Extents shape{sized(32, 2), 64, sized(56, 6), sized(56, 6)};
  const Tensor x = trainable(images(shape));
  const Tensor weight = kernels(64, 64 / groups);
  const Tensor gradient = images(shape);
  const auto pass = [=](const Tensors& in) {
    clear_grad(in[0]);
    clear_grad(in[1]);
    Tensor y = padded_conv(in[0], in[1], {}, groups);
    y.backward(in[2]);
    return y;
  };
  return with_gradients({x, weight}, calling({x, weight, gradient}, pass));
}

Workload cnn_step(std::int64_t batch, std::int64_t side) {
  const std::int64_t features = 64 * (side / 4) * (side / 4);
  const Tensors p{kernels(32, 1),
                  parameter({32}, 9),
                  kernels(64, 32),
                  parameter({64}, 288),
                  parameter({128, features}, features),
                  parameter({128}, features),
                  parameter({10, 128}, 128),
                  parameter({10}, 128)};
  const auto model = [=](const Tensor& input) {
    Tensor x = lib::max_pool2d(lib::relu(padded_conv(input, p[0], p[1], 1)), 2);
    x = lib::max_pool2d(lib::relu(padded_conv(x, p[2], p[3], 1)), 2);
    return lib::linear(lib::relu(lib::linear(lib::flatten(x, 1), p[4], p[5])), p[6], p[7]);
  };
  const Batches inputs([=] { return images({batch, 1, side, side}); });
  const Batches labels([=] { return tensor_of(uniform_ids(batch, 10), {batch}); });
  return training_step(model, p, inputs, labels);
}

const Group vision{
    {"conv-3x3-train", [] { return conv_train(1); }},
    {"conv-depthwise-train", [] { return conv_train(64); }},
    {"step-cnn", [] { return cnn_step(sized(128, 4), sized(28, 8)); }},
    {"step-cnn-odd", [] { return cnn_step(125, 31); }},
    {"step-cnn-x10", [] { return cnn_step(1280, 28); }},
};

}  // namespace
}  // namespace bench
