#pragma once

// GPT-2's architecture, with the names that its published weights have.

#include <cstdint>

#include "decoder.hpp"

namespace example {

struct GptConfig {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;  ///< the most tokens that it sees at once
  std::int64_t width = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  double dropout = 0;
  double eps = 1e-5;
};

/// Each token gathers from those up to itself.
class SelfAttention : public ember::nn::Module {
 public:
  explicit SelfAttention(const GptConfig& config);
  [[nodiscard]] ember::Variable operator()(const ember::Variable& x, KeyValueCache* cache) const;

 private:
  GptConfig config_;
  ember::nn::Linear& project_;
  ember::nn::Linear& mix_;
};

/// Attention, and then a small network for each token. Both add to what they are given.
class GptBlock : public ember::nn::Module {
 public:
  explicit GptBlock(const GptConfig& config);
  [[nodiscard]] ember::Variable operator()(const ember::Variable& input,
                                           KeyValueCache* cache) const;

 private:
  ember::nn::LayerNorm& first_norm_;
  SelfAttention& attention_;
  ember::nn::LayerNorm& second_norm_;
  ember::nn::Sequential& network_;
  ember::nn::Dropout& dropout_;
};

class Gpt final : public Decoder {
 public:
  explicit Gpt(const GptConfig& config);

  [[nodiscard]] ember::Variable features(const ember::Variable& ids, Cache* cache) const override;
  [[nodiscard]] ember::Variable scores(const ember::Variable& features) const override;
  [[nodiscard]] std::int64_t context() const override { return config_.context; }
  [[nodiscard]] ember::Device device() const override { return tokens_.weight.device(); }
  [[nodiscard]] const GptConfig& config() const { return config_; }

 private:
  GptConfig config_;
  ember::nn::Embedding& tokens_;
  ember::nn::Embedding& positions_;
  ember::nn::Dropout& dropout_;
  ember::nn::ModuleList<GptBlock>& blocks_;
  ember::nn::LayerNorm& norm_;
};

}  // namespace example
