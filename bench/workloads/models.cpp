// Whole models, built from layers that can be trained.

#include "bench/workloads/common.hpp"
#include "conv_adapter.hpp"
#include "pool_adapter.hpp"
#include "transformer_adapter.hpp"

namespace bench {
namespace {

enum class Attending : bool { everywhere, causally };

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
  Layer block(std::int64_t width, std::int64_t heads, Attending attending) {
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
      return x + narrow(lib::gelu(widen(second_norm(x))));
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
  const std::int64_t base = sized(64, 2);
  Layers layers{precision};
  std::vector<Layer> blocks = {[stem = layers.conv_with_norm(3, base, 7, 2)](const Tensor& x) {
    return max_pool(rectified(stem(x)), {.kernel = {3, 3}, .stride = 2, .padding = 1});
  }};
  std::int64_t in = base;
  for (const std::int64_t times : {1, 1, 2, 2, 4, 4, 8, 8})
    blocks.push_back(layers.residual_block(std::exchange(in, times * base), times * base));
  const Layer head = layers.linear(in, 10);
  const auto model = [=](const Tensor& images) {
    Tensor x = images;
    for (const Layer& block : blocks) x = block(x);
    return head(lib::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  };
  const Batches inputs([=] { return channels_last(uniform({batch, 3, side, side})); });
  const Batches labels([=] { return tensor_of(uniform_ids(batch, 10), {batch}); });
  // Batch norms and ReLUs magnify rounding so much that only the first logits can be compared.
  return within(0.2, precision,
                training_step(model, layers.parameters, inputs, labels, precision, 1));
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
    {"infer-encoder", [] { return encoding(Precision::float32); }},
    {"infer-encoder:bf16", [] { return encoding(Precision::bf16); }},
    {"infer-encoder:mixed", [] { return encoding(Precision::mixed); }},
};

}  // namespace
}  // namespace bench
