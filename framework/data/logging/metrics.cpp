#include "framework/data/metrics.hpp"

#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/ops/creation.hpp"

namespace ember::data {

void Metrics::add(const std::string& name, double value, double weight) {
  if (!std::isfinite(weight) || weight < 0)
    fail("Metrics::add: expected a weight of 0 or more for \"{}\", but got {}", name, weight);
  Sum& sum = sums_[name];
  if (weight == 0) return;
  sum.total += value * weight;
  sum.weight += weight;
}

double Metrics::mean(const std::string& name) const {
  const auto found = sums_.find(name);
  if (found == sums_.end()) fail("Metrics::mean: nothing was added under the name \"{}\"", name);
  return found->second.total / found->second.weight;
}

Scalars Metrics::means() const {
  Scalars all;
  for (const auto& [name, sum] : sums_) all.emplace_back(name, sum.total / sum.weight);
  return all;
}

StateDict Metrics::state_dict() const {
  StateDict state;
  for (const auto& [name, sum] : sums_) state[name] = from_values({sum.total, sum.weight});
  return state;
}

void Metrics::load_state_dict(const StateDict& state) {
  std::map<std::string, Sum> sums;
  for (const auto& [name, pair] : state) {
    if (pair.shape() != Shape{2}) {
      fail("Metrics::load_state_dict: expected a sum and a weight for \"{}\", but its shape is {}",
           name, pair.shape());
    }
    const std::vector<double> numbers = pair.to_vector<double>();
    sums[name] = {numbers[0], numbers[1]};
  }
  sums_ = std::move(sums);
}

}  // namespace ember::data
