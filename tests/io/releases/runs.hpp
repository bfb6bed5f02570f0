#pragma once

// The runs that the checkpoints in this folder were taken from. A change here invalidates them.

#include <ember.hpp>

namespace ember::test {

/// Dense and sparse gradients, dropout, and a shuffled loader with five batches in an epoch.
template <class Optimizer>
struct KeptRun {
  static constexpr int saved_step = 7;  // in the middle of the second epoch
  static constexpr int last_step = 17;  // two shuffles later

  struct Model : nn::Module {
    nn::EmbeddingBag& words = child("words", nn::EmbeddingBag(12, 4, {.sparse = true}));
    nn::Linear& head = child("head", nn::Linear(4, 3));

    Variable operator()(const Variable& ids) const {
      return head(dropout(words(ids), {.p = 0.25}));
    }
  };

  explicit KeptRun(const typename Optimizer::Options& options)
      : optimizer(model.parameters(), options) {}

  io::Parts parts() {
    return {{"model", model}, {"optimizer", optimizer}, {"loader", loader}, {"step", step}};
  }

  void train(FunctionRef<void()> after_step) {
    while (step < last_step) {
      for (const auto& [ids, labels] : loader) {
        optimizer.zero_grad();
        cross_entropy(model(ids), labels).backward();
        optimizer.step();
        ++step;
        after_step();
        if (step == last_step) return;
      }
    }
  }

  Model model;
  Optimizer optimizer;
  data::DataLoader<std::array<Variable, 2>> loader{
      data::TensorDataset(remainder(arange(30) * 5, 12).view({15, 2}), remainder(arange(15), 3)),
      {.batch_size = 3, .shuffle = true}};
  int step = 0;
};

/// Calls `visit(name, run)` with a new run for each optimizer, whose options use all of its state.
template <class Visit>
void for_each_kept_run(const Visit& visit) {
  visit("sgd", KeptRun<optim::SGD>({.lr = 0.1, .momentum = 0.9, .dampening = 0.1}));
  visit("adagrad", KeptRun<optim::Adagrad>({.lr = 0.1, .lr_decay = 0.05}));
  visit("rowwise_adagrad", KeptRun<optim::RowwiseAdagrad>({.lr = 0.1, .lr_decay = 0.05}));
  visit("rmsprop", KeptRun<optim::RMSprop>({.momentum = 0.5, .centered = true}));
  visit("adam", KeptRun<optim::Adam>({.lr = 0.05, .betas = {0.9, 0.8}, .amsgrad = true}));
  visit("adamw", KeptRun<optim::AdamW>({.lr = 0.05, .weight_decay = 0.1}));
  visit("sparse_adam", KeptRun<optim::SparseAdam>({.lr = 0.05}));
}

}  // namespace ember::test
