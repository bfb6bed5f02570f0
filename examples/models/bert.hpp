#pragma once

// BERT's architecture, and those that differ from it only in small ways.

#include <ember.hpp>

#include <cstdint>

namespace example {

enum class BertFamily : std::uint8_t {
  bert,
  distilbert,  ///< has no token types
  roberta,     ///< counts positions from after the padding's id
  mpnet,       ///< does both, and biases attention by the distance between tokens
};

struct BertConfig {
  BertFamily family = BertFamily::bert;
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;
  std::int64_t token_types = 0;  ///< 0 for none
  std::int64_t width = 0;
  std::int64_t inner_width = 0;  ///< of the feed-forward networks
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t padding_id = 0;
  ember::GeluForm activation = ember::GeluForm::exact;
  double dropout = 0.1;
  double attention_dropout = 0.1;
  double eps = 1e-12;

  [[nodiscard]] std::int64_t first_position() const {
    return family == BertFamily::roberta || family == BertFamily::mpnet ? padding_id + 1 : 0;
  }
  /// The most tokens that it sees at once.
  [[nodiscard]] std::int64_t context() const { return positions - first_position(); }
};

/// Attention among all tokens, and then a small network for each. A norm follows each residual sum.
class BertLayer : public ember::nn::Module {
 public:
  explicit BertLayer(const BertConfig& config);
  /// `mask` is the `attn_mask` of `scaled_dot_product_attention`.
  [[nodiscard]] ember::Variable operator()(const ember::Variable& input,
                                           const ember::Variable& mask) const;

 private:
  BertConfig config_;
  ember::nn::Linear& query_;
  ember::nn::Linear& key_;
  ember::nn::Linear& value_;
  ember::nn::Linear& mix_;
  ember::nn::LayerNorm& attention_norm_;
  ember::nn::Linear& up_;
  ember::nn::Linear& down_;
  ember::nn::LayerNorm& output_norm_;
  ember::nn::Dropout& dropout_;
};

/// What may go with the ids. Each has their shape.
struct BertInputs {
  ember::Variable padding_mask = {};  ///< true where there is padding
  ember::Variable type_ids = {};      ///< by default 0
};

class Bert : public ember::nn::Module {
 public:
  explicit Bert(const BertConfig& config);

  /// For `ids` [batch, length], a vector for each token: transformers' `last_hidden_state`.
  [[nodiscard]] ember::Variable operator()(const ember::Variable& ids,
                                           const BertInputs& inputs = {}) const;

  [[nodiscard]] const BertConfig& config() const { return config_; }
  [[nodiscard]] ember::Device device() const { return words_.weight.device(); }

 private:
  [[nodiscard]] ember::Variable embedded(const ember::Variable& ids,
                                         const ember::Variable& type_ids) const;
  [[nodiscard]] ember::Variable attention_mask(std::int64_t length,
                                               const ember::Variable& padding_mask) const;

  BertConfig config_;
  ember::nn::Embedding& words_;
  ember::nn::Embedding& positions_;
  ember::nn::Embedding* types_ = nullptr;
  ember::nn::Embedding* distances_ = nullptr;
  ember::nn::LayerNorm& norm_;
  ember::nn::Dropout& dropout_;
  ember::nn::ModuleList<BertLayer>& layers_;
};

}  // namespace example
