#pragma once

// A collection with a table of every kind, and batches for it.

#include <ember.hpp>

#include <vector>

namespace ember::test {

using TableConfigs = std::vector<nn::EmbeddingBagConfig>;

/// "large" and "huge" have the given mode, and most of the elements.
inline TableConfigs varied_tables(BagMode mode, Device device = {}, DType dtype = DType::float64) {
  TableConfigs tables{
      {"sum", 12, 3, {.mode = BagMode::sum}},
      {"large", 301, 5, {.max_norm = 2, .mode = mode, .padding_idx = -2}},
      {"mean", 9, 17, {.scale_grad_by_freq = true, .mode = BagMode::mean, .padding_idx = 1}},
      {"max", 7, 4, {.max_norm = 1.5, .mode = BagMode::max, .padding_idx = 0}},
      {"huge", 1003, 6, {.scale_grad_by_freq = true, .mode = mode, .padding_idx = 5}}};
  for (nn::EmbeddingBagConfig& table : tables) {
    table.options.device = device;
    table.options.dtype = dtype;
  }
  return tables;
}

struct TableInputs {
  Variables ids;
  Variables offsets;
  Variables weights;

  /// Bags of up to `longest` ids, some of them empty or padding. Every other table has weights.
  static TableInputs drawn(const TableConfigs& tables, std::int64_t bags, std::uint64_t seed,
                           std::int64_t longest = 5) {
    Generator generator(seed);
    const RandomOptions from{.generator = &generator};
    TableInputs inputs;
    for (const nn::EmbeddingBagConfig& table : tables) {
      const Variable lengths = randint(0, longest + 1, {bags}, from);
      const auto count = lengths.sum().item<std::int64_t>();
      const std::int64_t padding =
          (table.options.padding_idx.value_or(0) + table.num_embeddings) % table.num_embeddings;
      const Variable ids = where(rand({count}, from) < 0.2, padding,
                                 randint(0, table.num_embeddings, {count}, from));
      const Device device = table.options.device;
      inputs.weights.push_back(
          inputs.ids.size() % 2 == 0
              ? Variable()
              : randn({count}, from).to(table.options.dtype).to(device).requires_grad_());
      inputs.ids.push_back(ids.to(device));
      inputs.offsets.push_back((cumsum(lengths, 0) - lengths).to(device));
    }
    return inputs;
  }
};

}  // namespace ember::test
