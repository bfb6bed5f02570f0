// Reducing the values that meet at one place of a table.

#include <algorithm>
#include <limits>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"

namespace ember::detail {
namespace {

using V = const Variable&;

/// What leaves every value of `dtype` as it is.
Scalar identity_for(ScatterReduction reduce, DType dtype) {
  if (reduce == ScatterReduction::prod) return 1;
  if (reduce != ScatterReduction::amax && reduce != ScatterReduction::amin) return 0;
  const bool lowest = reduce == ScatterReduction::amax;
  if (is_floating(dtype)) return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::int64) return lowest ? INT64_MIN : INT64_MAX;
  if (dtype == DType::int32) return lowest ? INT32_MIN : INT32_MAX;
  return lowest ? 0 : dtype == DType::uint8 ? UINT8_MAX : 1;
}

/// How many values each place gets, as integers, or whether it gets any, as bool. It broadcasts to
/// the table: lines that share their indices are counted once.
Variable arrivals(const IndexedElements& indexed, Shape table, DType dtype) {
  Tensor index = value_of(indexed.index).tensor;
  for (int dim = 0; dim < table.size(); ++dim) {
    if (dim == indexed.axis || index.stride(dim) != 0 || index.size(dim) != table[dim]) continue;
    table[dim] = std::min<std::int64_t>(table[dim], 1);
    index = index.narrow(dim, 0, table[dim]);
  }
  const Tensor counts = filled(table, 0, dtype, index.device());
  const Tensor units = filled({}, 1, dtype, index.device()).expand(index.shape());
  const Scatter kind = dtype == DType::boolean ? Scatter::assign : Scatter::add;
  backend_for(counts).scatter(kind, units, indexed.axis, index, counts);
  return Variable(counts);
}

Variable combined_at(Scatter kind, const IndexedElements& indexed, V table, V values) {
  const Tensor result = copied(value_of(table).tensor);
  backend_for(result).scatter(kind, value_of(values).tensor, indexed.axis,
                              value_of(indexed.index).tensor, result);
  return Variable(result);
}

/// The table's own elements do not compete where the optional `stands_in` holds.
Variables gradients_of_extremes(V g, int axis, V index, V table, V values, V result, V stands_in) {
  const IndexedElements indexed{axis, index};
  const auto wins = [](V candidates, V best) {
    return logical_or(candidates == best, isnan(candidates));
  };
  Variable table_wins = wins(table, result);
  if (stands_in.defined()) table_wins = logical_and(table_wins, logical_not(stands_in));
  const Variable value_wins = wins(values, indexed.read("gather", result.detach()));
  const DType wide = widened(g.dtype());
  const Variable share = g / indexed.added("scatter_add", table_wins.to(wide), value_wins.to(wide));
  return {where(table_wins, share, 0), where(value_wins, indexed.read("gather", share), 0)};
}

Variable product_at(const char* operation, const IndexedElements& indexed, V table, V values);

/// Each factor's derivative is the product of the others, for which zeros cannot be divided out.
/// Where just one of the others is zero it stays in the formula, for the second derivative.
Variables gradients_of_product(V g, int axis, V index, V table, V values) {
  const IndexedElements indexed{axis, index};
  const auto nonzero_part = [](V x) { return where(x == 0, 1, x); };
  const auto zero_part = [](V x) { return where(x == 0, x, 0); };
  const auto zero_count = [](V x) { return (x == 0).to(DType::int32); };
  const Variable scaled =
      g * product_at("scatter_reduce", indexed, nonzero_part(table), nonzero_part(values));
  const Variable zero_sum = is_grad_enabled()
                                ? indexed.added("scatter_add", zero_part(table), zero_part(values))
                                : Variable();
  const Variable count = indexed.added("scatter_add", zero_count(table), zero_count(values));
  const auto gradient = [&](V x, const auto& at_x) {
    if (!zero_sum.defined()) return at_x(scaled) / nonzero_part(x) * (at_x(count) == zero_count(x));
    const Variable other_zeros = at_x(count) - zero_count(x);
    const Variable lone_zero = where(other_zeros == 1, at_x(zero_sum) - zero_part(x), 0);
    return at_x(scaled) / nonzero_part(x) * where(other_zeros == 0, 1, lone_zero);
  };
  return {gradient(table, [](V all) { return all; }),
          gradient(values, [&](V all) { return indexed.read("gather", all); })};
}

Variable product_at(const char* operation, const IndexedElements& indexed, V table, V values) {
  return record(
      operation, combined_at(Scatter::multiply, indexed, table, values),
      wrt_all({table, values}, gradients_of_product, indexed.axis, indexed.index, table, values));
}

}  // namespace

Variable IndexedElements::reduced(const char* operation, const Variable& table,
                                  const Variable& values, ScatterReduction reduce,
                                  bool include_self) const {
  const bool is_mean = reduce == ScatterReduction::mean;
  const DType dtype = table.dtype();
  if (const DType wide = widened(dtype);
      wide != dtype && (is_mean || reduce == ScatterReduction::prod)) {
    return reduced(operation, table.to(wide), values.to(wide), reduce, include_self).to(dtype);
  }
  const DType count_dtype = index.size(axis) < INT32_MAX ? DType::int32 : DType::int64;
  const Variable counts = is_mean ? arrivals(*this, table.shape(), count_dtype) : Variable();
  Variable stands_in;
  if (!include_self)
    stands_in = is_mean ? counts > 0 : arrivals(*this, table.shape(), DType::boolean);
  const Variable start =
      include_self ? table : masked_fill(table, stands_in, identity_for(reduce, dtype));

  if (reduce == ScatterReduction::sum) return added(operation, start, values);
  if (reduce == ScatterReduction::prod) return product_at(operation, *this, start, values);
  if (is_mean) {
    const Variable terms = include_self ? counts + 1 : maximum(counts, 1);
    if (is_floating(dtype)) return added(operation, start, values) / terms;
    return floor_divide(added(operation, start, values), terms).to(dtype);
  }
  const Scatter kind = reduce == ScatterReduction::amax ? Scatter::max : Scatter::min;
  return record(operation, combined_at(kind, *this, start, values),
                wrt_all({start, values}, gradients_of_extremes, axis, index, start, values,
                        saved_result, stands_in));
}

}  // namespace ember::detail
