#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// By comparing every pair.
double exact_auc(const Variable& scores, const Variable& labels) {
  const Numbers values = numbers(scores);
  const Numbers classes = numbers(labels);
  double won = 0;
  double pairs = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t j = 0; j < values.size(); ++j) {
      if (classes[i] != 1 || classes[j] != 0) continue;
      won += values[i] > values[j] ? 1 : values[i] == values[j] ? 0.5 : 0;
      ++pairs;
    }
  }
  return won / pairs;
}

}  // namespace

TEST_CASE("the AUC is within its bound of the exact one, at any scale") {
  manual_seed(0);
  const Variable labels = rand({2000}) < 0.3;
  const Variable logits = randn({2000}) + labels;
  for (const Variable& scores : {logits, sigmoid(logits), logits * 1e-6, logits * 1e6}) {
    data::Auc auc;
    auc.add(scores, labels);
    CHECK(std::abs(auc.value() - exact_auc(scores, labels)) <= auc.error_bound());
    CHECK(auc.error_bound() < 5e-4);
  }
}

TEST_CASE("ties count half, and many of them get a warning") {
  const Warnings warnings;
  data::Auc auc;
  auc.add(from_values<double>({-INFINITY, -0.0, 0.0, 1e300}), ints({0, 1, 0, 1}));
  CHECK(auc.value() == 0.875);
  CHECK(auc.error_bound() == 0.125);
  CHECK(warnings.only("may be off by up to 0.125"));
}

TEST_CASE("an AUC adds up over batches and ranks, and resumes") {
  const Variable scores = randn({600}, {.requires_grad = true});
  const Variable labels = rand({600}) < 0.5;
  data::Auc whole;
  whole.add(scores, labels);
  data::Auc first;
  data::Auc second;
  first.add(scores.narrow(0, 0, 100), labels.narrow(0, 0, 100));
  second.add(scores.narrow(0, 100, 500), labels.narrow(0, 100, 500));
  CHECK(data::Auc(first.counts() + second.counts()).value() == whole.value());
  second.load_state_dict(first.state_dict());
  second.add(scores.narrow(0, 100, 500), labels.narrow(0, 100, 500));
  CHECK(second.value() == whole.value());
}

TEST_CASE("an AUC refuses what it cannot rank, and then has counted nothing") {
  data::Auc auc;
  CHECK_REFUSED(auc.add(from_values<float>({1, NAN}), ints({0, 1})), "position 1 is NaN");
  CHECK_REFUSED(auc.add(ones({2}), ints({1, -1})), "labels of 0 or 1, but got -1 at position 1");
  CHECK_REFUSED(auc.add(ones({2, 1}), ints({0, 1})), "of one shape");
  auc.add(ones({1}), ints({1}));
  CHECK_REFUSED(auc.value(), "both classes, but got 0 zeros and 1 ones");
  CHECK_REFUSED(data::Auc(-auc.counts()), "counts of 0 or more");
  CHECK_REFUSED(data::Auc(ones({2, 3})), "expected counts as int64");
  auc.reset();
  CHECK(auc.counts().sum().item<std::int64_t>() == 0);
}
