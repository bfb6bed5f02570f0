#pragma once

#include "adapter.hpp"

namespace bench {

/// Tables whose bags are summed, and their row-wise Adagrad, which libtorch lacks.
class RowwiseTables {
 public:
  RowwiseTables(Tensors weights, double lr) : weights_(std::move(weights)), lr_(lr) {
    for (const Tensor& weight : weights_)
      sums_.push_back(torch::zeros({weight.size(0), 1}, trainable(weight).options()).detach());
  }

  Tensor step(const Tensors& ids, const Tensors& offsets, const Tensor& gradient) {
    Tensors parts;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      clear_grad(weights_[i]);
      parts.push_back(bag(ids[i], weights_[i], offsets[i], BagMode::sum));
    }
    Tensor pooled = torch::cat(parts, 1);
    pooled.backward(gradient);

    const torch::NoGradGuard no_grad;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const Tensor summed = weights_[i].grad().coalesce();
      const Tensor rows = summed.indices()[0];
      sums_[i].index_add_(0, rows, summed.values().square().mean(1, true));
      weights_[i].index_add_(
          0, rows, summed.values() / (sums_[i].index_select(0, rows).sqrt() + 1e-10), -lr_);
    }
    return pooled;
  }

 private:
  Tensors weights_;
  Tensors sums_;
  double lr_;
};

}  // namespace bench
