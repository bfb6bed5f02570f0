#include "framework/data/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "framework/core/fail.hpp"
#include "framework/ops/gather.hpp"

namespace ember::detail {
namespace {

/// Fractions are rounded down, and what is left over goes to the first parts, as in PyTorch.
std::vector<std::int64_t> counts_of(const std::vector<double>& lengths, std::int64_t size) {
  const double total = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  const bool fractions = std::abs(total - 1) < 1e-9;
  const bool counts =
      total == static_cast<double>(size) &&
      std::ranges::all_of(lengths, [](double length) { return length == std::floor(length); });
  if (!(fractions || counts) || std::ranges::any_of(lengths, [](double x) { return x < 0; })) {
    fail(
        "random_split: expected fractions that add up to 1, or counts that add up to {}, and none "
        "negative, but the lengths add up to {}",
        size, total);
  }
  std::vector<std::int64_t> result;
  std::int64_t left = size;
  for (const double length : lengths) {
    const double wanted = fractions ? length * static_cast<double>(size) : length;
    result.push_back(std::min(left, static_cast<std::int64_t>(wanted)));
    left -= result.back();
  }
  for (std::int64_t i = 0; i < left; ++i) ++result[i % result.size()];
  return result;
}

}  // namespace

void check_rows(std::span<const Variable> tensors) {
  for (const Variable& tensor : tensors) {
    if (tensor.dim() == 0) fail("TensorDataset: expected Variables with rows, but one is 0-d");
    if (tensor.size(0) != tensors[0].size(0)) {
      fail("TensorDataset: expected equal numbers of rows, but got the shapes {} and {}",
           tensors[0].shape(), tensor.shape());
    }
  }
}

Variable rows_at(const Variable& tensor, data::Indices indices) {
  return index_select(tensor, 0, from_values(indices).to(tensor.device()));
}

void check_indices(const char* operation, data::Indices indices, std::int64_t size) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= size)
      fail("{}: index {} is outside a data set of {} samples", operation, index, size);
  }
}

std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size,
                                                     const std::vector<double>& lengths,
                                                     const SampleOptions& options) {
  const std::vector<std::int64_t> counts = counts_of(lengths, size);
  const auto order = randperm(size, {.generator = options.generator}).to_vector<std::int64_t>();
  std::vector<std::vector<std::int64_t>> parts;
  auto next = order.begin();
  for (const std::int64_t count : counts) {
    parts.emplace_back(next, next + count);
    next += count;
  }
  return parts;
}

}  // namespace ember::detail
