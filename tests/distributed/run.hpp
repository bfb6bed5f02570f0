#pragma once

// A small training run in float64, with a dense table or a sparse one.

#include "tests/distributed/support.hpp"

namespace ember::test {

struct Run {
  static constexpr std::int64_t samples = 37;  // the last step has one, so some ranks have none
  static constexpr std::int64_t batch = 12;

  struct Model : nn::Module {
    nn::EmbeddingBag& table;
    nn::Sequential& head =
        child("head", nn::Sequential(nn::Linear(8, 700), nn::Tanh(), nn::Linear(700, 3)));

    Model(bool sparse, Device device)
        : table(child("table", nn::EmbeddingBag(50, 8, {.sparse = sparse}))) {
      to(device, DType::float64);
    }
  };

  /// Without a group it is one process, on the combined batches.
  Run(bool sparse, Device device, distributed::ProcessGroup* group)
      : model(sparse, device),
        dataset(dataset_on(device)),
        loader(dataset, group == nullptr ? data::LoaderOptions{.batch_size = batch, .shuffle = true}
                                         : group->shard({.batch_size = batch / group->size(),
                                                         .shuffle = true})) {}

  static data::TensorDataset<2> dataset_on(Device device) {
    const Variable ids = randint(0, 50, {samples, 4});
    return data::TensorDataset(ids.to(device), randint(0, 3, {samples}).to(device));
  }

  /// Trains until `steps` have been taken in all.
  void train_to(std::int64_t steps) {
    while (step < steps) {
      for (const auto& [ids, labels] : loader) {
        optimizer.zero_grad();
        (cross_entropy(model.head(model.table(ids)), labels) * loader.loss_weight()).backward();
        optimizer.step();
        if (++step == steps) return;
      }
    }
  }

  [[nodiscard]] Variable weights() const {
    Variables all;
    for (const Variable& parameter : model.parameters())
      all.push_back(parameter.detach().flatten());
    return cat(all);
  }

  bool seeded = (manual_seed(1), true);
  Model model;
  optim::SGD optimizer{model.parameters(), {.lr = 0.02, .momentum = 0.9}};
  data::TensorDataset<2> dataset;
  data::DataLoader<std::array<Variable, 2>> loader;
  std::int64_t step = 0;
  const io::Parts parts = {
      {"model", model}, {"optimizer", optimizer}, {"loader", loader}, {"step", step}};
};

}  // namespace ember::test
