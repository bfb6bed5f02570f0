#include "framework/ops/linalg/equation.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

constexpr std::string_view einsum_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::int64_t first_ellipsis_label = std::ssize(einsum_letters);
static_assert(first_ellipsis_label + max_rank <= std::tuple_size_v<LabelExtents>);

std::string name_of_label(std::int64_t label) {
  return label < first_ellipsis_label ? std::string(1, einsum_letters[label]) : "...";
}

bool has_ellipsis(std::string_view subscripts) {
  return subscripts.find("...") != std::string_view::npos;
}

/// The labels of one term, whose ellipsis stands for `ellipsis_rank` dimensions.
Labels parse_subscripts(std::string_view subscripts, int ellipsis_rank) {
  const std::size_t ellipsis = subscripts.find("...");
  Labels labels;
  for (std::size_t i = 0; i < subscripts.size(); ++i) {
    if (i == ellipsis) {
      for (int dim = ellipsis_rank - 1; dim >= 0; --dim)
        labels.push_back(first_ellipsis_label + dim);
      i += 2;
    } else if (const std::size_t letter = einsum_letters.find(subscripts[i]);
               letter != std::string_view::npos) {
      labels.push_back(static_cast<std::int64_t>(letter));
    } else {
      fail("expected letters and at most one ... as subscripts, but got \"{}\"", subscripts);
    }
  }
  return labels;
}

/// An extent of 1 broadcasts against other operands, but not along a diagonal.
void broadcast_extents(const Labels& labels, const Shape& shape, std::size_t operand,
                       LabelExtents& extents) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::int64_t& extent = extents[labels[dim]];
    const std::int64_t first = shape[std::ranges::find(labels, labels[dim]) - labels.begin()];
    if (shape[dim] != first || (shape[dim] != 1 && extent != 1 && shape[dim] != extent)) {
      fail("subscript {} has extent {} in operand {} of shape {}, but had {} before",
           name_of_label(labels[dim]), shape[dim], operand, shape,
           shape[dim] != first ? first : extent);
    }
    if (extent == 1) extent = shape[dim];
  }
}

}  // namespace

Equation::Equation(std::string_view text, const Variables& tensors) {
  std::string equation(text);
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string_view rest = std::string_view(equation).substr(0, arrow);
  if (const auto terms = std::ranges::count(rest, ',') + 1; terms != std::ssize(tensors))
    fail("\"{}\" has subscripts for {} operands, but got {}", text, terms, tensors.size());

  extents.fill(1);
  int ellipsis_rank = 0;
  LabelSet used = 0;
  LabelSet repeated = 0;
  for (const Variable& tensor : tensors) {
    const std::string_view subscripts = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(subscripts.size() + 1, rest.size()));
    const int spare = tensor.dim() - parse_subscripts(subscripts, 0).size();
    if (spare < 0 || (spare > 0 && !has_ellipsis(subscripts))) {
      fail("the subscripts \"{}\" do not fit operand {}, of shape {}", subscripts, operands.size(),
           tensor.shape());
    }
    ellipsis_rank = std::max(ellipsis_rank, spare);
    const Labels labels = parse_subscripts(subscripts, spare);
    broadcast_extents(labels, tensor.shape(), operands.size(), extents);
    for (const std::int64_t label : labels) {
      repeated |= used & set_of(label);
      used |= set_of(label);
    }
    operands.push_back(labels);
  }

  if (arrow == std::string::npos) {
    result = parse_subscripts("...", ellipsis_rank);
    for (std::int64_t label = 0; label < first_ellipsis_label; ++label) {
      if ((set_of(label) & used & ~repeated) != 0) result.push_back(label);
    }
    return;
  }
  result = parse_subscripts(std::string_view(equation).substr(arrow + 2), ellipsis_rank);
  if (const LabelSet unknown = set_of(result) & ~used; unknown != 0) {
    fail("the result of \"{}\" has subscript {}, which no operand has", text,
         name_of_label(std::countr_zero(unknown)));
  }
  if (std::popcount(set_of(result)) != result.size())
    fail("the result of \"{}\" repeats a subscript", text);
}

}  // namespace ember::detail
