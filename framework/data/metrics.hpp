#pragma once

#include <string>
#include <utility>
#include <vector>

#include "framework/nn/module.hpp"

namespace ember::data {

/// Named numbers, as a progress bar and the logs take them: `{{"loss", 0.3}, {"lr", 1e-3}}`.
using Scalars = std::vector<std::pair<std::string, double>>;

/// Running means by name, such as an epoch's loss and accuracy.
class Metrics {
 public:
  /// Adds to the mean of that name. Give a batch's mean the batch's size as its weight, so that a
  /// short last batch does not count too much. A weight of 0 adds nothing, not even a NaN.
  void add(const std::string& name, double value, double weight = 1);
  /// Forgets everything.
  void reset() { sums_.clear(); }

  /// The weighted mean of what was added under that name.
  [[nodiscard]] double mean(const std::string& name) const;
  /// All the means, sorted by name.
  [[nodiscard]] Scalars means() const;

  /// For a checkpoint, so that an epoch's means go on after a resume.
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct Sum {
    double total = 0;
    double weight = 0;
  };

  std::map<std::string, Sum> sums_;
};

}  // namespace ember::data
