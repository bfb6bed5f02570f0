#pragma once

#include <cstdint>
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

/// The area under the ROC curve, over any number of batches. It counts each class's scores in bins
/// that are at most 0.1% of the score wide, from 2^-32 to 2^32 on either side of 0, in 2 MB.
///
///     if (loader.batch_samples() > 0) auc.add(logits, labels);  // not a rank's stand-in
///     const double overall = data::Auc(group.all_reduce(auc.counts())).value();
class Auc {
 public:
  Auc();
  /// From what `counts` gave, or the sum of several such.
  explicit Auc(const Variable& counts);

  /// Scores, best as logits, and labels of the same shape. A NaN score is an error, and so is a
  /// label other than 0 and 1.
  void add(const Variable& scores, const Variable& labels);
  /// Forgets everything.
  void reset() { *this = Auc(); }

  /// The chance that a positive scores above a negative, where a pair in one bin counts half. It
  /// needs both classes, and warns if `error_bound` is above 0.01.
  [[nodiscard]] double value() const;
  /// The most by which that differs from the exact AUC: half the share of pairs in one bin.
  [[nodiscard]] double error_bound() const;
  /// The histograms of the negatives and the positives, as int64 [2, bins] on the CPU.
  [[nodiscard]] Variable counts() const;

  /// For a checkpoint.
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  std::vector<std::int64_t> counts_;
};

}  // namespace ember::data
