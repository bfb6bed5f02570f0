// Whole models.

#include "bench/workloads/common.hpp"
#include "transformer_adapter.hpp"

namespace bench {
namespace {

/// Makes layers as functions, and collects their parameters.
struct Layers {
  Tensors parameters;

  Tensor add(const Tensor& parameter) { return parameters.emplace_back(parameter); }

  auto linear(std::int64_t in, std::int64_t out) {
    const Tensor weight = add(parameter({out, in}, in));
    const Tensor bias = add(parameter({out}, in));
    return [=](const Tensor& x) { return lib::linear(x, weight, bias); };
  }

  auto norm(std::int64_t width) {
    const Tensor weight = add(trainable(lib::ones({width})));
    const Tensor bias = add(trainable(lib::zeros({width})));
    return [=](const Tensor& x) { return normalize_rows(x, weight, bias); };
  }

  /// A pre-norm transformer block with causal attention, for [batch, length, width].
  std::function<Tensor(const Tensor&)> block(std::int64_t width, std::int64_t heads) {
    const auto first_norm = norm(width);
    const auto project = linear(width, 3 * width);
    const auto mix = linear(width, width);
    const auto second_norm = norm(width);
    const auto widen = linear(width, 4 * width);
    const auto narrow = linear(4 * width, width);
    return [=](const Tensor& input) {
      const std::int64_t batch = input.size(0);
      const std::int64_t length = input.size(1);
      Tensors parts = lib::chunk(project(first_norm(input)), 3, -1);
      for (Tensor& part : parts)
        part = part.view({batch, length, heads, width / heads}).transpose(1, 2);
      const Tensor attended = causal_attention(parts[0], parts[1], parts[2]);
      const Tensor x = input + mix(attended.transpose(1, 2).reshape({batch, length, width}));
      return x + narrow(lib::gelu(widen(second_norm(x))));
    };
  }
};

Workload gpt_step() {
  static constexpr std::int64_t vocabulary = 256;
  static constexpr std::int64_t width = 128;
  static constexpr std::int64_t batch = 16;
  static constexpr std::int64_t length = 128;
  Layers layers;
  const Tensor tokens = layers.add(trainable(uniform({vocabulary, width})));
  const Tensor positions = layers.add(trainable(uniform({length, width})));
  std::vector<std::function<Tensor(const Tensor&)>> blocks(4);
  for (auto& block : blocks) block = layers.block(width, 4);
  const auto norm = layers.norm(width);
  const auto head = layers.linear(width, vocabulary);
  const auto model = [=](const Tensor& ids) {
    Tensor x = look_up(ids, tokens) + positions;
    for (const auto& block : blocks) x = block(x);
    return head(norm(x)).view({batch * length, vocabulary});
  };
  const Batches inputs(
      [] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch, length}); });
  const Batches labels(
      [] { return tensor_of(uniform_ids(batch * length, vocabulary), {batch * length}); });
  return training_step(model, layers.parameters, inputs, labels);
}

const Group models{
    {"step-gpt", gpt_step},
};

}  // namespace
}  // namespace bench
