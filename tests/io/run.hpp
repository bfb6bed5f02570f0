#pragma once

#include <ember.hpp>

namespace ember::test {

/// A small training run with every kind of state that changes its course.
struct Run {
  struct Model : nn::Module {
    nn::Linear& first = child("first", nn::Linear(3, 4));
    nn::BatchNorm1d& norm = child("norm", nn::BatchNorm1d(4));
    nn::Linear& head = child("head", nn::Linear(4, 2));

    Variable operator()(const Variable& x) const { return head(dropout(norm(first(x)))); }
  };

  Model model;
  optim::AdamW optimizer{{{model.first.parameters()}, {model.norm.parameters(), {.lr = 0.05}}}};
  optim::SGD head_optimizer{model.head.parameters(), {.momentum = 0.9}};
  optim::CosineAnnealingLR schedule{optimizer, 20};
  optim::ReduceLROnPlateau plateau{head_optimizer, {.factor = 0.5, .patience = 1}};
  data::DataLoader<std::array<Variable, 2>> loader{
      data::TensorDataset(arange(36.0).view({12, 3}), arange(12) / 6 >= 1),
      {.batch_size = 3, .shuffle = true}};
  int steps = 0;
  std::vector<std::string> notes;

  io::Parts parts() {
    return {{"model", model},       {"optimizer", optimizer}, {"head_optimizer", head_optimizer},
            {"schedule", schedule}, {"plateau", plateau},     {"loader", loader},
            {"steps", steps},       {"notes", notes}};
  }

  /// Trains until `steps` is `last`, and calls `after_step` after each.
  void train(int last, FunctionRef<void()> after_step) {
    while (steps < last) {
      for (const auto& [x, labels] : loader) {
        model.zero_grad();
        const Variable loss = cross_entropy(model(x), labels.to(DType::int64));
        loss.backward();
        optimizer.step();
        head_optimizer.step();
        schedule.step();
        plateau.step(loss.item<double>());
        notes.push_back("step " + std::to_string(++steps));
        after_step();
        if (steps == last) return;
      }
    }
  }
};

}  // namespace ember::test
