#include "framework/ops/einsum.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/linalg/equation.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

/// An operand or a partial product, with a label for each dimension.
struct Labelled {
  Variable x;
  Labels labels;

  /// The first dimension with this label, or else the rank.
  [[nodiscard]] int dim_of(std::int64_t label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }

  /// Its labels that are in the set, in their order.
  [[nodiscard]] Labels among(LabelSet set) const {
    Labels found;
    for (const std::int64_t label : labels) {
      if ((set_of(label) & set) != 0) found.push_back(label);
    }
    return found;
  }

  /// An extent for each label: 1 where it has no such dimension.
  [[nodiscard]] Shape shape_of(const Labels& wanted) const {
    Shape shape;
    for (const std::int64_t label : wanted)
      shape.push_back(dim_of(label) < x.dim() ? x.size(dim_of(label)) : 1);
    return shape;
  }

  /// The dimensions in the order of `wanted`, which has all their labels, and then reshaped.
  [[nodiscard]] Variable arranged(const Labels& wanted, const Shape& shape) const {
    Dims order;
    for (const std::int64_t label : wanted) {
      if (dim_of(label) < x.dim()) order.push_back(dim_of(label));
    }
    const Variable ordered = std::ranges::is_sorted(order) ? x : permute(x, order);
    return ordered.shape() == shape ? ordered : reshape(ordered, shape);
  }
  [[nodiscard]] Variable arranged(const Labels& wanted) const {
    return arranged(wanted, shape_of(wanted));
  }
};

Labels chained(Labels a, const Labels& b) {
  for (const std::int64_t label : b) a.push_back(label);
  return a;
}

/// Takes diagonals, and drops the dimensions that broadcast. Each label then has its full extent.
Labelled with_distinct_labels(Labelled term, const LabelExtents& extents) {
  for (int dim = 0; dim < term.labels.size();) {
    const std::int64_t label = term.labels[dim];
    if (term.x.size(dim) != extents[label]) {
      term.x = squeeze(term.x, dim);
      term.labels.erase(dim);
    } else if (const int first = term.dim_of(label); first < dim) {
      term.x = diagonal(term.x, 0, first, dim);
      term.labels.erase(dim);
      term.labels.erase(first);
      term.labels.push_back(label);
      --dim;
    } else {
      ++dim;
    }
  }
  return term;
}

Labelled summed_down_to(const Labelled& term, LabelSet kept, bool keeps_dtype) {
  Dims dims;
  for (const std::int64_t label : term.among(~kept)) dims.push_back(term.dim_of(label));
  if (dims.empty()) return term;
  return {keeps_dtype ? sum(term.x, dims, {.dtype = term.x.dtype()}) : sum(term.x, dims),
          term.among(kept)};
}

/// One batched matrix product, or an elementwise one if nothing is summed.
Labelled contracted(const Labelled& a, const Labelled& b, LabelSet kept) {
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  const Labels inner = a.among(shared & ~kept);
  const Labels columns = b.among(~shared);
  if (inner.empty()) {
    const Labels all = chained(a.labels, columns);
    return {a.arranged(all) * b.arranged(all), all};
  }
  const Labels batch = a.among(shared & kept);
  const Labels rows = a.among(~shared);
  const auto matrices = [&](const Labelled& term, const Labels& down, const Labels& across) {
    return term.arranged(
        chained(chained(batch, down), across),
        join(term.shape_of(batch), {term.shape_of(down).numel(), term.shape_of(across).numel()}));
  };
  const Labels leading = chained(batch, rows);
  return {reshape(matmul(matrices(a, rows, inner), matrices(b, inner, columns)),
                  join(a.shape_of(leading), b.shape_of(columns))),
          chained(leading, columns)};
}

Variable evaluated(const Equation& equation, const Variables& operands) {
  DType dtype = operands[0].dtype();
  for (const Variable& operand : operands) dtype = promote_types(dtype, operand.dtype());
  std::vector<Labelled> terms;
  std::vector<LabelSet> sets;  // a term's is emptied once it is used up
  for (std::size_t i = 0; i < operands.size(); ++i) {
    terms.push_back(
        with_distinct_labels({operands[i].to(dtype), equation.operands[i]}, equation.extents));
    sets.push_back(set_of(terms[i].labels));
  }
  const auto still_needed = [&] {
    LabelSet needed = set_of(equation.result);
    for (const LabelSet set : sets) needed |= set;
    return needed;
  };
  // Integers would sum to int64, which only a lone operand may.
  const bool keeps_dtype = terms.size() > 1 && !is_floating(dtype);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    sets[i] = 0;
    terms[i] = summed_down_to(terms[i], still_needed(), keeps_dtype);
    sets[i] = set_of(terms[i].labels);
  }
  for (const auto& [i, j] : contraction_order(sets, set_of(equation.result), equation.extents)) {
    sets[i] = sets[j] = 0;
    terms.push_back(
        contracted(std::exchange(terms[i], {}), std::exchange(terms[j], {}), still_needed()));
    sets.push_back(set_of(terms.back().labels));
  }
  // Even where nothing is to be done, the result is a Variable of its own.
  const Variable result = terms.back().arranged(equation.result);
  return operands.size() == 1 ? view(result, result.shape()) : result;
}

}  // namespace

Variable einsum(std::string_view equation, const Variables& operands) {
  const char* const name = "einsum";
  const ProfileOperation profiled(name);
  for (const Variable& operand : operands)
    check_same_device(name, dense(name, operands[0]), dense(name, operand));
  return with_error_context(name,
                            [&] { return evaluated(Equation(equation, operands), operands); });
}

}  // namespace ember
