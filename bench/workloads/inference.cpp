// The architectures of published models, with random weights, on one input at a time.

#include <array>
#include <utility>

#include "bench/workloads/common.hpp"
#include "conv_adapter.hpp"
#include "pool_adapter.hpp"
#include "transformer_adapter.hpp"

namespace bench {
namespace {

/// With the range that keeps the size of a signal through a ReLU.
Tensor weights(const Extents& shape, std::int64_t fan_in) {
  const double bound = std::sqrt(6 / static_cast<double>(fan_in));
  return uniform(shape, -bound, bound);
}

Layer linear(std::int64_t in, std::int64_t out) {
  const Tensor weight = weights({out, in}, 6 * in);
  const Tensor bias = weights({out}, 6 * in);
  return [=](const Tensor& x) { return lib::linear(x, weight, bias); };
}

/// A convolution, and a batch norm that uses its running statistics.
Layer normalized_conv(std::int64_t in, std::int64_t out, std::int64_t kernel,
                      std::int64_t stride = 1, std::int64_t groups = 1) {
  const Tensor weight =
      channels_last(weights({out, in / groups, kernel, kernel}, in / groups * kernel * kernel));
  const Tensor mean = uniform({out}, -0.1, 0.1);
  const Tensor variance = uniform({out}, 1, 2);
  const Tensor scale = uniform({out}, 0.8, 1.2);
  const Tensor shift = uniform({out}, -0.1, 0.1);
  return [=](const Tensor& x) {
    return normalize_channels(padded_conv(x, weight, {}, groups, stride), mean, variance, scale,
                              shift);
  };
}

Workload classifying(const std::vector<Layer>& layers, std::int64_t channels, const Extents& shape,
                     Precision precision = Precision::float32) {
  const Layer head = linear(channels, 1000);
  const Tensor image = channels_last(uniform(shape));
  const auto classify = [=](const Tensors& in) {
    const Inference inference;
    return run_in(precision, [&] {
      Tensor x = in[0];
      for (const Layer& layer : layers) x = layer(x);
      return head(lib::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
    });
  };
  return within(0.05, precision, calling({image}, classify, {.exact = false}));
}

Layer basic_block(std::int64_t in, std::int64_t out) {
  const std::int64_t stride = in == out ? 1 : 2;
  const Layer first = normalized_conv(in, out, 3, stride);
  const Layer second = normalized_conv(out, out, 3);
  const Layer shortcut = in == out ? Layer(std::identity()) : normalized_conv(in, out, 1, stride);
  return [=](const Tensor& x) {
    return rectified(added_to(second(rectified(first(x))), shortcut(x)));
  };
}

Workload resnet18(const Extents& shape, Precision precision = Precision::float32) {
  std::vector<Layer> layers = {[stem = normalized_conv(3, 64, 7, 2)](const Tensor& x) {
    return max_pool(rectified(stem(x)), {.kernel = {3, 3}, .stride = 2, .padding = 1});
  }};
  std::int64_t in = 64;
  for (const std::int64_t out : {64, 64, 128, 128, 256, 256, 512, 512})
    layers.push_back(basic_block(std::exchange(in, out), out));
  return classifying(layers, in, shape, precision);
}

Layer with_relu6(const Layer& layer) {
  return [=](const Tensor& x) { return rectified_to_6(layer(x)); };
}

Layer inverted_residual(std::int64_t in, std::int64_t expansion, std::int64_t out,
                        std::int64_t stride) {
  const std::int64_t wide = in * expansion;
  const Layer widen =
      wide == in ? Layer(std::identity()) : with_relu6(normalized_conv(in, wide, 1));
  const Layer filter = with_relu6(normalized_conv(wide, wide, 3, stride, wide));
  const Layer narrow = normalized_conv(wide, out, 1);
  return [=](const Tensor& x) {
    Tensor y = narrow(filter(widen(x)));
    return in == out ? added_to(std::move(y), x) : y;
  };
}

Workload mobilenet_v2(const Extents& shape) {
  // Expansion, channels, blocks, and the first block's stride.
  constexpr std::array<std::array<std::int64_t, 4>, 7> stages{{{1, 16, 1, 1},
                                                               {6, 24, 2, 2},
                                                               {6, 32, 3, 2},
                                                               {6, 64, 4, 2},
                                                               {6, 96, 3, 1},
                                                               {6, 160, 3, 2},
                                                               {6, 320, 1, 1}}};
  std::int64_t in = 32;
  std::vector<Layer> layers = {with_relu6(normalized_conv(3, in, 3, 2))};
  for (const auto& [expansion, out, blocks, stride] : stages) {
    for (std::int64_t i = 0; i < blocks; ++i)
      layers.push_back(inverted_residual(std::exchange(in, out), expansion, out, i ? 1 : stride));
  }
  layers.push_back(with_relu6(normalized_conv(in, 1280, 1)));
  return classifying(layers, 1280, shape);
}

namespace gpt2 {

constexpr std::int64_t context = 1024;
constexpr std::int64_t width = 768;
constexpr std::int64_t heads = 12;
constexpr std::int64_t cached = 128;

Layer norm() {
  const Tensor weight = uniform({width}, 0.8, 1.2);
  const Tensor bias = uniform({width}, -0.1, 0.1);
  return [=](const Tensor& x) { return normalize_rows(x, weight, bias); };
}

/// For one token, whose key and value it writes after those in its cache.
Layer block() {
  const Layer first_norm = norm();
  const Layer project = linear(width, 3 * width);
  const Layer mix = linear(width, width);
  const Layer second_norm = norm();
  const Layer widen = linear(width, 4 * width);
  const Layer narrow = linear(4 * width, width);
  const Tensor cache = uniform({2, 1, heads, context, width / heads});
  return [=](const Tensor& input) {
    const Tensor parts = project(first_norm(input)).view({3, 1, heads, 1, width / heads});
    cache.narrow(3, cached, 1).copy_(parts.narrow(0, 1, 2));
    const Tensor seen = cache.narrow(3, 0, cached + 1);
    const Tensor attended = lib::scaled_dot_product_attention(parts[0], seen[0], seen[1]);
    const Tensor x = added_to(mix(attended.reshape({1, 1, width})), input);
    return added_to(narrow(gelu_by_tanh(widen(second_norm(x)))), x);
  };
}

Workload decode() {
  const std::int64_t vocabulary = sized(50257, 100);
  const Tensor tokens = weights({vocabulary, width}, width);
  const Tensor positions = weights({context, width}, width);
  std::vector<Layer> layers(sized(12, 1));
  for (Layer& layer : layers) layer = block();
  layers.push_back(norm());
  const Batches ids([=] { return tensor_of(uniform_ids(1, vocabulary), {1, 1}); });
  return calling({ids}, [=](const Tensors& in) {
    const Inference inference;
    Tensor x = look_up(in[0], tokens) + positions[cached];
    for (const Layer& layer : layers) x = layer(x);
    return lib::linear(x, tokens);
  });
}

}  // namespace gpt2

Extents one_image() { return {1, 3, sized(224, 16), sized(224, 16)}; }

const Group served{
    {"infer-resnet18", [] { return resnet18(one_image()); }},
    {"infer-resnet18:mixed", [] { return resnet18(one_image(), Precision::mixed); }},
    {"infer-resnet18-odd", [] { return resnet18({1, 3, 197, 251}); }},
    {"infer-resnet18-x10", [] { return resnet18({10, 3, 224, 224}); }},
    {"infer-mobilenetv2", [] { return mobilenet_v2(one_image()); }},
    {"infer-mobilenetv2-odd", [] { return mobilenet_v2({1, 3, 197, 251}); }},
    {"infer-mobilenetv2-x10", [] { return mobilenet_v2({10, 3, 224, 224}); }},
    {"decode-gpt2", gpt2::decode},
};

}  // namespace
}  // namespace bench
