#include "model.hpp"

using namespace ember;

namespace example::click_log {
namespace {

/// Counts and prices have long tails.
Variable compressed(const Variable& numbers, std::int64_t columns) {
  const Variable features = numbers.narrow(1, 0, columns);
  return sign(features) * log1p(abs(features));
}

nn::Sequential mlp_for(const Schema& schema) {
  const std::int64_t inputs =
      (std::ssize(schema.categorical) + 1) * schema.width + std::ssize(schema.numeric);
  return nn::Sequential(nn::Linear(inputs, 64), nn::ReLU(), nn::Linear(64, 1));
}

}  // namespace

Head::Head(const Schema& schema)
    : width(schema.width),
      centres(buffer("centres", zeros({schema.numeric.size()}, {DType::float64}))),
      scales(buffer("scales", ones({schema.numeric.size()}, {DType::float64}))),
      mlp(child("mlp", mlp_for(schema))) {}

void Head::standardize_like(const Variable& numbers) const {
  const Variable x = compressed(numbers, centres.numel());
  const auto mean_of_known = [known = isfinite(x)](const Variable& terms) {
    return sum(where(known, terms, 0), 0) / maximum(sum(known, 0), 1);
  };
  const Variable centre = mean_of_known(x);
  const Variable deviation = sqrt(mean_of_known(square(x - centre)));
  centres.copy_(centre);
  scales.copy_(where(deviation > 1e-12, deviation, 1));
}

Variable Head::operator()(const Variable& pooled, const Variable& numbers) const {
  const Variable rows = pooled.reshape({pooled.size(0), pooled.size(1) / width, width});
  const Variable products = (square(sum(rows, 1)) - sum(square(rows), 1)) / 2;
  const Variable x = (compressed(numbers.to(pooled.device()), centres.numel()) - centres) / scales;
  const Variable features = where(isnan(x), 0, clamp(x, -5, 5)).to(pooled.dtype());
  return mlp(cat({pooled, products, features}, 1)).squeeze(1);
}

QuantizedTables::QuantizedTables(const Schema& schema) {
  for (const std::int64_t rows : schema.buckets) emplace_back(rows, schema.width);
}

QuantizedTables::QuantizedTables(const Schema& schema, const std::string& path) {
  const io::SafetensorsFile file(path);
  for (const nn::EmbeddingBagConfig& table : schema.tables({})) {
    const Variable weight = file.load("tables.embedding_bags." + table.name + ".weight");
    push_back(nn::QuantizedEmbeddingBag::from_float(nn::EmbeddingBag::from_pretrained(weight)));
  }
}

Variable QuantizedTables::operator()(const Variables& ids, const Variables& offsets) const {
  Variables pooled;
  for (const nn::QuantizedEmbeddingBag& table : *this)
    pooled.push_back(table(ids[pooled.size()], offsets[pooled.size()]));
  return cat(pooled, 1);
}

}  // namespace example::click_log
