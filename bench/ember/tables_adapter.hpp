#pragma once

#include <string>

#include "adapter.hpp"

namespace bench {

/// Tables whose bags are summed, and their row-wise Adagrad.
class RowwiseTables {
 public:
  RowwiseTables(Tensors weights, double lr)
      : tables_(configs_for(weights)), optimizer_(tables_.parameters(), {.lr = lr}) {
    for (std::size_t i = 0; const Tensor& weight : tables_.parameters())
      weight.detach().copy_(std::exchange(weights[i++], {}));
  }

  Tensor step(const Tensors& ids, const Tensors& offsets, const Tensor& gradient) {
    optimizer_.zero_grad();
    Tensor pooled = tables_(ids, offsets);
    pooled.backward(gradient);
    optimizer_.step();
    return pooled;
  }

 private:
  static std::vector<ember::nn::EmbeddingBagConfig> configs_for(const Tensors& weights) {
    std::vector<ember::nn::EmbeddingBagConfig> configs;
    for (const Tensor& weight : weights) {
      configs.push_back({std::to_string(configs.size()),
                         weight.size(0),
                         weight.size(1),
                         {.mode = BagMode::sum, .device = weight.device()}});
    }
    return configs;
  }

  ember::nn::EmbeddingBagCollection tables_;
  ember::optim::RowwiseAdagrad optimizer_;
};

}  // namespace bench
