// One token through the architecture of SmolLM2-135M, with random weights.

#include "bench/workloads/common.hpp"
#include "transformer_adapter.hpp"

namespace bench {
namespace {

class Llama {
 public:
  explicit Llama(Precision precision) : precision_(precision) {
    std::vector<float> cosines(head_width);
    std::vector<float> sines(head_width);
    for (std::int64_t i = 0; i < half; ++i) {
      const double angle = cached * std::pow(1e5, -static_cast<double>(i) / half);
      cosines[i] = cosines[half + i] = static_cast<float>(std::cos(angle));
      sines[half + i] = static_cast<float>(std::sin(angle));
      sines[i] = -sines[half + i];
    }
    cosines_ = stored_in(precision, tensor_of(cosines, {head_width}));
    signed_sines_ = stored_in(precision, tensor_of(sines, {head_width}));
  }

  [[nodiscard]] Workload decode() const {
    const std::int64_t vocabulary = sized(49152, 100);
    const Tensor tokens = matrix(width_, vocabulary);
    std::vector<Layer> layers;
    for (std::int64_t i = 0; i < sized(30, 1); ++i) {
      layers.push_back(attention());
      layers.push_back(feed_forward());
    }
    layers.push_back(norm());
    layers.push_back(linear(tokens));
    const Batches ids([=] { return tensor_of(uniform_ids(1, vocabulary), {1, 1}); });
    return within(0.15, precision_, calling({ids}, [=](const Tensors& in) {
                    const Inference inference;
                    Tensor x = look_up(in[0], tokens);
                    for (const Layer& layer : layers) x = layer(x);
                    return x;
                  }));
  }

 private:
  static constexpr std::int64_t head_width = 64;
  static constexpr std::int64_t half = head_width / 2;
  static constexpr std::int64_t context = 256;
  static constexpr std::int64_t cached = 32;

  [[nodiscard]] Tensor matrix(std::int64_t in, std::int64_t out) const {
    return stored_in(precision_, parameter({out, in}, in).detach());
  }

  [[nodiscard]] Layer linear(const Tensor& weight) const {
    if (precision_ == Precision::eight_bit) return eight_bit_linear(weight);
    return [=](const Tensor& x) { return lib::linear(x, weight); };
  }

  [[nodiscard]] Layer norm() const {
    const Tensor weight = stored_in(precision_, uniform({width_}, 0.8, 1.2));
    return [=](const Tensor& x) { return normalize_by_rms(x, weight); };
  }

  /// The rotary embedding of the token's position.
  [[nodiscard]] Layer rotation() const {
    return [cosines = cosines_, sines = signed_sines_](const Tensor& x) {
      return x * cosines + lib::cat({x.narrow(3, half, half), x.narrow(3, 0, half)}, 3) * sines;
    };
  }

  /// It writes the token's key and value after those in its cache.
  [[nodiscard]] Layer attention() const {
    const Layer normalize = norm();
    const Layer query = linear(matrix(width_, width_));
    const Layer key = linear(matrix(width_, key_heads_ * head_width));
    const Layer value = linear(matrix(width_, key_heads_ * head_width));
    const Layer mix = linear(matrix(width_, width_));
    const Tensor keys = stored_in(precision_, uniform({1, key_heads_, context, head_width}));
    const Tensor values = stored_in(precision_, uniform({1, key_heads_, context, head_width}));
    return [=, rotate = rotation()](const Tensor& input) {
      const Tensor x = normalize(input);
      const auto by_head = [&](const Layer& project) {
        return project(x).view({1, -1, 1, head_width});
      };
      keys.narrow(2, cached, 1).copy_(rotate(by_head(key)));
      values.narrow(2, cached, 1).copy_(by_head(value));
      const Tensor attended = grouped_attention(
          rotate(by_head(query)), keys.narrow(2, 0, cached + 1), values.narrow(2, 0, cached + 1));
      return added_to(mix(attended.reshape({1, 1, -1})), input);
    };
  }

  [[nodiscard]] Layer feed_forward() const {
    const std::int64_t hidden = sized(1536, 256);
    const Layer normalize = norm();
    const Layer gate = linear(matrix(width_, hidden));
    const Layer up = linear(matrix(width_, hidden));
    const Layer down = linear(matrix(hidden, width_));
    return [=](const Tensor& input) {
      const Tensor x = normalize(input);
      return added_to(down(lib::silu(gate(x)) * up(x)), input);
    };
  }

  Precision precision_;
  std::int64_t key_heads_ = sized(3, 1);
  std::int64_t width_ = 3 * key_heads_ * head_width;
  Tensor cosines_;
  Tensor signed_sines_;
};

const Group llama{
    {"decode-llama", [] { return Llama(Precision::float32).decode(); }},
    {"decode-llama:bf16", [] { return Llama(Precision::bf16).decode(); }},
    {"decode-llama:8-bit", [] { return Llama(Precision::eight_bit).decode(); }},
};

}  // namespace
}  // namespace bench
