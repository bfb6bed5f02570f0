#include "framework/backend/common/value_ranges.hpp"

#include <algorithm>
#include <utility>

#include "framework/backend/common/as_stored.hpp"

namespace ember::detail {
namespace {

bool is_index_dtype(DType dtype) { return dtype == DType::int64 || dtype == DType::int32; }

bool is_whole_storage(const Tensor& tensor) {
  return tensor.is_contiguous() &&
         tensor.numel() * size_of(tensor.dtype()) == tensor.storage().bytes();
}

bool can_learn(const Tensor& out) {
  return out.device().is_cuda() && is_index_dtype(out.dtype()) && out.numel() > 0 &&
         is_whole_storage(out);
}

void learn(const Tensor& out, KnownValues values) {
  const auto fits = [&](std::int64_t value) {
    return out.dtype() == DType::int64 || std::in_range<std::int32_t>(value);
  };
  if (!can_learn(out) || !fits(values.min) || !fits(values.max) || !fits(values.outlier)) return;
  values.dtype = out.dtype();
  out.storage().set_known_values(values);
}

template <class T>
KnownValues scanned(std::span<const T> elements) {
  const auto [min, max] = std::ranges::minmax(elements);
  if (min >= 0) return {.min = min, .max = max, .ascending = std::ranges::is_sorted(elements)};
  T next = std::max<T>(max, 0);
  for (const T element : elements) next = element == min ? next : std::min(next, element);
  return {.min = next, .max = max, .outlier = min};
}

/// Where they ascend, the bounds are the first and last element only for a whole storage.
std::optional<KnownValues> known_values_of(const Tensor& view) {
  const KnownValues* const all = view.storage().known_values();
  if (all == nullptr || all->dtype != view.dtype()) return {};
  KnownValues own = *all;
  if (all->ascending && view.numel() == 1) {
    const std::int64_t position = view.layout().offset;
    if (position == 0) own.max = all->min;
    if ((position + 1) * size_of(view.dtype()) == view.storage().bytes()) own.min = all->max;
  }
  own.ascending = all->ascending && view.is_contiguous();
  return own;
}

}  // namespace

bool is_known_valid(const Tensor& indices, const IndexRule& rule) {
  if (indices.numel() == 0) return true;
  const std::optional<KnownValues> known = known_values_of(indices);
  if (!known || (rule.ascending && !known->ascending)) return false;
  const auto allows = [&](std::int64_t min, std::int64_t max) {
    return min > max || (rule.low <= min && max < rule.high) || (min == max && min == rule.exempt);
  };
  return allows(known->min, known->max) &&
         (known->outlier == 0 || allows(known->outlier, known->outlier));
}

bool are_known_valid(std::span<const IndexCheck> checks) {
  return std::ranges::all_of(
      checks, [](const IndexCheck& check) { return is_known_valid(check.indices, check.rule); });
}

void learn_from_copy(const Tensor& from, const Tensor& to) {
  if (!can_learn(to)) return;
  const bool keeps_order = from.is_contiguous() && from.numel() == to.numel();
  if (from.device().is_cpu()) {
    if (!keeps_order || !is_index_dtype(from.dtype())) return;
    const auto count = static_cast<std::size_t>(from.numel());
    return learn(to, from.dtype() == DType::int64
                         ? scanned(std::span(from.data<const std::int64_t>(), count))
                         : scanned(std::span(from.data<const std::int32_t>(), count)));
  }
  if (std::optional<KnownValues> known = known_values_of(from)) {
    known->ascending = known->ascending && keeps_order && is_whole_storage(from);
    learn(to, *known);
  }
}

void learn_from_gather(const Tensor& table, const Tensor& out) {
  if (std::optional<KnownValues> known = known_values_of(table)) {
    known->ascending = false;
    learn(out, *known);
  }
}

void learn_from_positions(const Tensor& positions, std::int64_t count) {
  if (count > 0) learn(positions, {.max = count - 1});
}

void learn_from_map(Map map, DType compute, std::span<const MapInput> inputs, const Tensor& out) {
  if (map != Map::identity || !can_learn(out)) return;
  if (const Tensor* const from = inputs[0].tensor) {
    if (compute == from->dtype() || compute == out.dtype()) learn_from_copy(*from, out);
  } else if (compute == out.dtype() && !is_floating(inputs[0].number.dtype())) {
    const auto value = as_stored(inputs[0].number, compute).to<std::int64_t>();
    learn(out, {.min = value, .max = value, .ascending = true});
  }
}

void learn_from_random(const Distribution& distribution, const Tensor& out) {
  if (distribution.kind != Distribution::Kind::integer) return;
  const auto low = distribution.a.to<std::int64_t>();
  const auto high = distribution.b.to<std::int64_t>();
  if (low < high) learn(out, {.min = low, .max = high - 1});
}

void learn_from_arange(Scalar start, Scalar step, const Tensor& out) {
  if (is_floating(start.dtype()) || is_floating(step.dtype())) return;
  const auto first = start.to<std::int64_t>();
  std::int64_t last = 0;
  if (__builtin_mul_overflow(out.numel() - 1, step.to<std::int64_t>(), &last) ||
      __builtin_add_overflow(first, last, &last))
    return;
  learn(out,
        {.min = std::min(first, last), .max = std::max(first, last), .ascending = first <= last});
}

void learn_from_reduce(const Reduce& plan, const Tensor& input, DimSet /*dims*/,
                       const Tensor& out) {
  if (plan.positions.defined() && out.numel() > 0)
    learn_from_positions(plan.positions, input.numel() / out.numel());
}

}  // namespace ember::detail
