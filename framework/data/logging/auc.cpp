#include <algorithm>
#include <bit>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/data/metrics.hpp"
#include "framework/ops/creation.hpp"

namespace ember::data {
namespace {

// A bin is a sign, one of 64 exponents, and the first 10 bits of the significand.
constexpr int auc_bits = 10;
constexpr std::int64_t auc_bins_per_sign = 64 << auc_bits;
constexpr std::int64_t auc_bins = 2 * auc_bins_per_sign;

std::int64_t bin_of(double score) {
  const auto leading_bits = [](double x) {
    return std::bit_cast<std::int64_t>(x) >> (52 - auc_bits);
  };
  const std::int64_t magnitude = std::clamp<std::int64_t>(
      leading_bits(std::abs(score)) - leading_bits(0x1p-32), 0, auc_bins_per_sign - 1);
  return score < 0 ? auc_bins_per_sign - 1 - magnitude : auc_bins_per_sign + magnitude;
}

/// Shares of all the pairs of a negative and a positive.
struct Pairs {
  double ordered = 0;
  double tied = 0;
};

Pairs pairs_of(const char* operation, const std::vector<std::int64_t>& counts) {
  double negatives = 0;
  double positives = 0;
  Pairs pairs;
  for (std::int64_t bin = 0; bin < auc_bins; ++bin) {
    const auto negative = static_cast<double>(counts[bin]);
    const auto positive = static_cast<double>(counts[auc_bins + bin]);
    pairs.ordered += positive * negatives;
    pairs.tied += positive * negative;
    negatives += negative;
    positives += positive;
  }
  if (negatives == 0 || positives == 0) {
    fail("{}: expected labels of both classes, but got {} zeros and {} ones", operation, negatives,
         positives);
  }
  return {pairs.ordered / (negatives * positives), pairs.tied / (negatives * positives)};
}

}  // namespace

Auc::Auc() : counts_(2 * auc_bins) {}

Auc::Auc(const Variable& counts) {
  if (counts.dtype() != DType::int64 || counts.shape() != Shape{2, auc_bins}) {
    fail("Auc: expected counts as int64 [2, {}], but got {} {}", auc_bins, counts.dtype(),
         counts.shape());
  }
  counts_ = counts.to_vector<std::int64_t>();
  if (const std::int64_t least = std::ranges::min(counts_); least < 0)
    fail("Auc: expected counts of 0 or more, but got {}", least);
}

void Auc::add(const Variable& scores, const Variable& labels) {
  if (scores.shape() != labels.shape()) {
    fail("Auc::add: expected scores and labels of one shape, but got {} and {}", scores.shape(),
         labels.shape());
  }
  const std::vector<double> values = scores.detach().to_vector<double>();
  const std::vector<double> classes = labels.detach().to_vector<double>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) fail("Auc::add: the score at position {} is NaN", i);
    if (classes[i] != 0 && classes[i] != 1)
      fail("Auc::add: expected labels of 0 or 1, but got {} at position {}", classes[i], i);
  }
  for (std::size_t i = 0; i < values.size(); ++i)
    ++counts_[(classes[i] == 1 ? auc_bins : 0) + bin_of(values[i])];
}

double Auc::value() const {
  const Pairs pairs = pairs_of("Auc::value", counts_);
  if (pairs.tied / 2 > 0.01) {
    detail::warn_once(
        "Auc", fmt::format("Auc: many scores are equal or within 0.1% of each other. Unless they "
                           "are equal, the result may be off by up to {:.3f}. Logits lie further "
                           "apart than probabilities.",
                           pairs.tied / 2));
  }
  return pairs.ordered + pairs.tied / 2;
}

double Auc::error_bound() const { return pairs_of("Auc::error_bound", counts_).tied / 2; }

Variable Auc::counts() const { return from_values(counts_, {2, auc_bins}); }

StateDict Auc::state_dict() const { return {{"counts", counts()}}; }

void Auc::load_state_dict(const StateDict& state) {
  if (state.size() != 1 || !state.contains("counts"))
    fail("Auc::load_state_dict: expected the one key \"counts\"");
  *this = Auc(state.at("counts"));
}

}  // namespace ember::data
