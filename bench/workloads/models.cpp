// Whole models, built from layers that can be trained.

#include "bench/workloads/common.hpp"
#include "conv_adapter.hpp"
#include "pool_adapter.hpp"
#include "transformer_adapter.hpp"

namespace bench {
namespace {

enum class Attending : bool { everywhere, causally };

Tensor exact_gelu(const Tensor& x) { return lib::gelu(x); }

/// Makes layers as functions, and collects their parameters.
struct Layers {
  Precision precision;
  Tensors parameters = {};

  Tensor add(const Tensor& values) {
    return parameters.emplace_back(trainable(stored_in(precision, values.detach())));
  }

  Layer linear(std::int64_t in, std::int64_t out) {
    const Tensor weight = add(parameter({out, in}, in));
    const Tensor bias = add(parameter({out}, in));
    return [=](const Tensor& x) { return lib::linear(x, weight, bias); };
  }

  Layer norm(std::int64_t width) {
    const Tensor weight = add(lib::ones({width}).to(chosen_device));
    const Tensor bias = add(lib::zeros({width}).to(chosen_device));
    return [=](const Tensor& x) { return normalize_rows(x, weight, bias); };
  }

  /// A pre-norm transformer block, for [batch, length, width].
  Layer block(std::int64_t width, std::int64_t heads, Attending attending,
              const Layer& activation = exact_gelu) {
    const Layer first_norm = norm(width);
    const Layer project = linear(width, 3 * width);
    const Layer mix = linear(width, width);
    const Layer second_norm = norm(width);
    const Layer widen = linear(width, 4 * width);
    const Layer narrow = linear(4 * width, width);
    return [=](const Tensor& input) {
      const std::int64_t batch = input.size(0);
      const std::int64_t length = input.size(1);
      Tensors parts = lib::chunk(project(first_norm(input)), 3, -1);
      for (Tensor& part : parts)
        part = part.view({batch, length, heads, width / heads}).transpose(1, 2);
      const Tensor attended = attending == Attending::causally
                                  ? causal_attention(parts[0], parts[1], parts[2])
                                  : lib::scaled_dot_product_attention(parts[0], parts[1], parts[2]);
      const Tensor x = input + mix(attended.transpose(1, 2).reshape({batch, length, width}));
      return x + narrow(activation(widen(second_norm(x))));
    };
  }

  /// A convolution, and a batch norm that uses the batch's statistics.
  Layer conv_with_norm(std::int64_t in, std::int64_t out, std::int64_t kernel,
                       std::int64_t stride = 1) {
    const Tensor weight =
        add(channels_last(parameter({out, in, kernel, kernel}, in * kernel * kernel)));
    const Tensor scale = add(lib::ones({out}).to(chosen_device));
    const Tensor shift = add(lib::zeros({out}).to(chosen_device));
    const Tensor mean = lib::zeros({out}).to(chosen_device);
    const Tensor variance = lib::ones({out}).to(chosen_device);
    return [=](const Tensor& x) {
      return normalize_batch(padded_conv(x, weight, {}, 1, stride), mean, variance, scale, shift);
    };
  }

  Layer residual_block(std::int64_t in, std::int64_t out) {
    const std::int64_t stride = in == out ? 1 : 2;
    const Layer first = conv_with_norm(in, out, 3, stride);
    const Layer second = conv_with_norm(out, out, 3);
    const Layer shortcut = in == out ? Layer(std::identity()) : conv_with_norm(in, out, 1, stride);
    return [=](const Tensor& x) {
      return rectified(added_to(second(rectified(first(x))), shortcut(x)));
    };
  }

  /// The published model has a `base` of 64 channels.
  Layer resnet18(std::int64_t base, std::int64_t classes) {
    std::vector<Layer> blocks = {[stem = conv_with_norm(3, base, 7, 2)](const Tensor& x) {
      return max_pool(rectified(stem(x)), {.kernel = {3, 3}, .stride = 2, .padding = 1});
    }};
    std::int64_t in = base;
    for (const std::int64_t times : {1, 1, 2, 2, 4, 4, 8, 8})
      blocks.push_back(residual_block(std::exchange(in, times * base), times * base));
    const Layer head = linear(in, classes);
    return [=](const Tensor& images) {
      Tensor x = images;
      for (const Layer& layer : blocks) x = layer(x);
      return head(lib::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
    };
  }
};

Workload gpt_step(std::int64_t width, std::int64_t heads, std::int64_t batch, Precision precision) {
  static constexpr std::int64_t vocabulary = 256;
  const std::int64_t length = sized(128, 8);
  Layers layers{precision};
  const Tensor tokens = layers.add(uniform({vocabulary, width}));
  const Tensor positions = layers.add(uniform({length, width}));
  std::vector<Layer> blocks(4);
  for (Layer& block : blocks) block = layers.block(width, heads, Attending::causally);
  const Layer norm = layers.norm(width);
  const Layer head = layers.linear(width, vocabulary);
  const auto model = [=](const Tensor& ids) {
    Tensor x = look_up(ids, tokens) + positions;
    for (const Layer& block : blocks) x = block(x);
    return head(norm(x)).view({batch * length, vocabulary});
  };
  const Batches inputs(
      [=] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch, length}); });
  const Batches labels(
      [=] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch * length}); });
  return within(0.1, precision, training_step(model, layers.parameters, inputs, labels, precision));
}

Workload wide_gpt_step(Precision precision) {
  return gpt_step(sized(512, 32), sized(8, 2), sized(8, 2), precision);
}

Workload resnet18_step(Precision precision) {
  const std::int64_t batch = sized(32, 8);
  const std::int64_t side = sized(64, 40);
  Layers layers{precision};
  const Layer model = layers.resnet18(sized(64, 2), 10);
  const Batches inputs([=] { return channels_last(uniform({batch, 3, side, side})); });
  const Batches labels([=] { return tensor_of(uniform_ids(batch, 10), {batch}); });
  // Batch norms and ReLUs magnify rounding so much that only the first logits can be compared.
  return within(0.2, precision,
                training_step(model, layers.parameters, inputs, labels, precision, 1));
}

/// A step of AdamW that returns the loss, since the logits would fill gigabytes. In bfloat16 single
/// gradients are too noisy to compare, so two steps give their loss and each gradient's norm.
Workload full_size_step(const Layer& model, const Layers& layers, const Batches& inputs,
                        const Batches& labels) {
  const auto optimizer = make_optimizer<AdamW>(layers.parameters, 1e-4);
  const auto step = [=](const Tensors& in) {
    optimizer->zero_grad();
    Tensor loss = run_in(layers.precision, [&] { return cross_entropy(model(in[0]), in[1]); });
    loss.backward();
    optimizer->step();
    return loss;
  };
  Workload workload = calling({inputs, labels}, step);
  workload.results = [parameters = layers.parameters, next_loss = workload.results] {
    Results results;
    for (int call = 0; call < 2; ++call) {
      results.push_back(next_loss().front());
      Tensors norms;
      for (const Tensor& weight : parameters)
        norms.push_back(lib::sqrt((weight.grad() * weight.grad()).sum()));
      results.push_back(values_of(lib::stack(norms)));
    }
    return results;
  };
  workload.tolerance = 0.01;
  return workload;
}

/// The vocabulary of 50,257 is padded to a multiple of 128, as is usual in training.
Workload gpt2_training(Precision precision) {
  const std::int64_t batch = sized(16, 2);
  const std::int64_t length = sized(1024, 64);
  const std::int64_t width = sized(768, 32);
  const std::int64_t vocabulary = sized(50304, 128);
  Layers layers{precision};
  const Tensor tokens = layers.add(parameter({vocabulary, width}, width));
  const Tensor positions = layers.add(parameter({length, width}, width));
  std::vector<Layer> blocks(sized(12, 2));
  for (Layer& block : blocks)
    block = layers.block(width, sized(12, 2), Attending::causally, gelu_by_tanh);
  const Layer norm = layers.norm(width);
  const auto model = [=](const Tensor& ids) {
    Tensor x = look_up(ids, tokens) + positions;
    for (const Layer& block : blocks) x = block(x);
    return lib::linear(norm(x), tokens).view({batch * length, vocabulary});
  };
  const Batches inputs(
      [=] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch, length}); });
  const Batches labels(
      [=] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch * length}); });
  return within(0.02, precision, full_size_step(model, layers, inputs, labels));
}

Workload resnet18_training(Precision precision) {
  const std::int64_t batch = sized(256, 8);
  const std::int64_t side = sized(224, 40);
  const std::int64_t classes = sized(1000, 16);
  Layers layers{precision};
  const Layer model = layers.resnet18(sized(64, 4), classes);
  // Two batches of images already overflow every cache, and sixteen would take seconds to draw.
  std::array<Tensor, 2> drawn;
  for (Tensor& pictures : drawn) pictures = channels_last(uniform({batch, 3, side, side}));
  std::size_t made = 0;
  const Batches inputs([&] { return drawn[made++ % drawn.size()]; });
  const Batches labels([=] { return tensor_of(uniform_ids(batch, classes), {batch}); });
  // At the small size, PyTorch's own norms in bfloat16 lie 0.07 from those in float32.
  return within(0.15, precision, full_size_step(model, layers, inputs, labels));
}

Workload encoding(Precision precision) {
  const std::int64_t width = sized(384, 48);
  Layers layers{precision};
  std::vector<Layer> blocks(sized(6, 2));
  for (Layer& block : blocks) block = layers.block(width, sized(12, 3), Attending::everywhere);
  const Tensor input = stored_in(precision, uniform({sized(8, 2), sized(128, 8), width}));
  const auto encode = [=](const Tensors& in) {
    const Inference inference;
    return run_in(precision, [&] {
      Tensor x = in[0];
      for (const Layer& block : blocks) x = block(x);
      return x;
    });
  };
  return within(0.05, precision, calling({input}, encode));
}

const Group models{
    {"step-gpt", [] { return gpt_step(128, 4, sized(16, 2), Precision::float32); }},
    {"step-gpt-wide", [] { return wide_gpt_step(Precision::float32); }},
    {"step-gpt-wide:mixed", [] { return wide_gpt_step(Precision::mixed); }},
    {"step-resnet18", [] { return resnet18_step(Precision::float32); }},
    {"step-resnet18:mixed", [] { return resnet18_step(Precision::mixed); }},
    {"train-gpt2", [] { return gpt2_training(Precision::float32); }},
    {"train-gpt2:mixed", [] { return gpt2_training(Precision::mixed); }},
    {"train-resnet18", [] { return resnet18_training(Precision::float32); }},
    {"train-resnet18:mixed", [] { return resnet18_training(Precision::mixed); }},
    {"infer-encoder", [] { return encoding(Precision::float32); }},
    {"infer-encoder:bf16", [] { return encoding(Precision::bf16); }},
    {"infer-encoder:mixed", [] { return encoding(Precision::mixed); }},
};

}  // namespace
}  // namespace bench
