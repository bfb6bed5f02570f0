#include "framework/ops/linalg/contraction_order.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <limits>
#include <tuple>

namespace ember::detail {
namespace {

/// The search for the best order takes 3 to this power steps.
constexpr std::size_t most_searched_operands = 8;

class ContractionPlanner {
 public:
  ContractionPlanner(const std::vector<LabelSet>& operands, LabelSet result,
                     const LabelExtents& extents)
      : result_(result), extents_(extents) {
    for (const LabelSet labels : operands) terms_.push_back({next_number_++, labels});
  }

  [[nodiscard]] std::vector<std::pair<int, int>> plan() && {
    while (terms_.size() > most_searched_operands) join_greedily();
    search();
    join_subset((1U << terms_.size()) - 1);
    return std::move(order_);
  }

 private:
  struct Term {
    int number;
    LabelSet labels;
  };

  /// The best way to multiply a subset of the terms.
  struct Subset {
    LabelSet labels = 0;  ///< of the product
    double cost = 0;
    unsigned part = 0;  ///< one of its two factors
  };

  [[nodiscard]] double elements(LabelSet labels) const {
    double count = 1;
    for (; labels != 0; labels &= labels - 1)
      count *= static_cast<double>(extents_[std::countr_zero(labels)]);
    return count;
  }

  /// A product keeps the labels that the result or a term outside it has.
  template <class Predicate>
  [[nodiscard]] LabelSet labels_of_product(const Predicate& has_term) const {
    LabelSet inside = 0;
    LabelSet outside = result_;
    for (std::size_t i = 0; i < terms_.size(); ++i)
      (has_term(i) ? inside : outside) |= terms_[i].labels;
    return inside & outside;
  }

  int join(int a, int b) {
    order_.emplace_back(a, b);
    return next_number_++;
  }

  /// Takes the pair whose product frees the most memory, among those with a label in common if any.
  void join_greedily() {
    std::tuple best{true, std::numeric_limits<double>::infinity(), std::size_t{0}, std::size_t{1}};
    const auto product = [&](std::size_t i, std::size_t j) {
      return labels_of_product([=](std::size_t k) { return k == i || k == j; });
    };
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      for (std::size_t j = i + 1; j < terms_.size(); ++j) {
        const LabelSet a = terms_[i].labels;
        const LabelSet b = terms_[j].labels;
        best = std::min(best,
                        {(a & b) == 0, elements(product(i, j)) - elements(a) - elements(b), i, j});
      }
    }
    const auto [is_outer, growth, i, j] = best;
    terms_[i] = {join(terms_[i].number, terms_[j].number), product(i, j)};
    terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(j));
  }

  void search() {
    subsets_.resize(std::size_t{1} << terms_.size());
    for (unsigned set = 1; set < subsets_.size(); ++set) {
      Subset& best = subsets_[set];
      best.labels = labels_of_product([=](std::size_t i) { return ((set >> i) & 1U) != 0; });
      for (unsigned part = (set - 1) & set; part != 0; part = (part - 1) & set) {
        const Subset& a = subsets_[part];
        const Subset& b = subsets_[set ^ part];
        const double cost = a.cost + b.cost + elements(a.labels | b.labels);
        // Of equal ways the last has the earliest terms on the left.
        if (best.part == 0 || cost <= best.cost) best = {best.labels, cost, part};
      }
    }
  }

  int join_subset(unsigned set) {
    if (std::has_single_bit(set)) return terms_[std::countr_zero(set)].number;
    const int left = join_subset(subsets_[set].part);
    return join(left, join_subset(set ^ subsets_[set].part));
  }

  LabelSet result_;
  const LabelExtents& extents_;
  int next_number_ = 0;
  std::vector<Term> terms_;
  std::vector<Subset> subsets_;
  std::vector<std::pair<int, int>> order_;
};

}  // namespace

std::vector<std::pair<int, int>> contraction_order(const std::vector<LabelSet>& operands,
                                                   LabelSet result, const LabelExtents& extents) {
  if (operands.size() == 2) return {{0, 1}};
  return ContractionPlanner(operands, result, extents).plan();
}

}  // namespace ember::detail
