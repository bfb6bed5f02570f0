#pragma once

// Llama's architecture, which SmolLM2, Qwen2 and Mistral share, with the names that its published
// weights have after "model.".

#include <cstdint>
#include <functional>
#include <vector>

#include "decoder.hpp"

namespace example {

struct LlamaConfig {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;  ///< the most tokens that it sees at once
  std::int64_t width = 0;
  std::int64_t hidden_width = 0;  ///< of each token's small network
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;  ///< each serves a run of the queries' heads
  std::int64_t head_width = 0;
  /// The rotary embedding: for each pair of a head's elements, the angle from token to token.
  std::vector<double> frequencies = {};
  double eps = 1e-6;
  double attention_dropout = 0;
  bool tied = false;  ///< the table of tokens also gives their scores
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;

  ember::DType dtype = ember::DType::float32;
  bool quantized = false;  ///< every matrix has 8 bits a weight, and none is tied
};

/// A layer with float or 8-bit weights.
using Projection = std::function<ember::Variable(const ember::Variable&)>;

/// A module that has such layers.
class LlamaPart : public ember::nn::Module {
 protected:
  Projection projection(const char* name, std::int64_t in, std::int64_t out, bool bias,
                        const LlamaConfig& config);
};

/// Turns queries and keys by their positions, so that their product depends on their distance.
struct Rotation {
  ember::Variable cosines;  ///< [length, 1, head width]
  ember::Variable sines;    ///< negated in the first half

  [[nodiscard]] ember::Variable operator()(const ember::Variable& x) const;
};

class LlamaAttention : public LlamaPart {
 public:
  explicit LlamaAttention(const LlamaConfig& config);
  [[nodiscard]] ember::Variable operator()(const ember::Variable& x, const Rotation& rotate,
                                           KeyValueCache* cache) const;

 private:
  std::int64_t head_width_;
  double dropout_;
  Projection query_;
  Projection key_;
  Projection value_;
  Projection mix_;
};

/// A small network for each token, with a gate: SwiGLU.
class LlamaMlp : public LlamaPart {
 public:
  explicit LlamaMlp(const LlamaConfig& config);
  [[nodiscard]] ember::Variable operator()(const ember::Variable& x) const;

 private:
  Projection gate_;
  Projection up_;
  Projection down_;
};

class LlamaBlock : public ember::nn::Module {
 public:
  explicit LlamaBlock(const LlamaConfig& config);
  [[nodiscard]] ember::Variable operator()(const ember::Variable& input, const Rotation& rotate,
                                           KeyValueCache* cache) const;

 private:
  ember::nn::RMSNorm& first_norm_;
  LlamaAttention& attention_;
  ember::nn::RMSNorm& second_norm_;
  LlamaMlp& network_;
};

class Llama final : public Decoder {
 public:
  explicit Llama(const LlamaConfig& config);

  [[nodiscard]] ember::Variable features(const ember::Variable& ids, Cache* cache) const override;
  [[nodiscard]] ember::Variable scores(const ember::Variable& features) const override;
  [[nodiscard]] std::int64_t context() const override { return config_.context; }
  [[nodiscard]] ember::Device device() const override { return frequencies_.device(); }
  [[nodiscard]] const LlamaConfig& config() const { return config_; }

 private:
  LlamaConfig config_;
  ember::Variable& frequencies_;  ///< negated, and then as they are
  ember::nn::ModuleList<LlamaBlock>& blocks_;
  ember::nn::RMSNorm& norm_;
  Projection tokens_;
  Projection head_;
};

}  // namespace example
