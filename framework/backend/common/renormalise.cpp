// `max_norm`, out of other kernels.

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {
namespace {

/// How far beyond the limit rounding can leave a row that was scaled to it.
double rounding_of_norm(DType dtype) {
  return dtype == DType::bfloat16  ? 0x1p-8
         : dtype == DType::float16 ? 0x1p-11
         : dtype == DType::float32 ? 0x1p-21
                                   : 0x1p-50;
}

}  // namespace

void overwrite_rows(const TableRows& rows, const Tensor& table) {
  const Tensor target = contiguous(table);
  backend_for(table).put_rows(rows.values, rows.ids, target);
  if (!table.is_contiguous()) copy_into(target, table);
}

std::optional<TableRows> Backend::renormalise(const MaxNorm& plan, const Tensor& ids,
                                              const Tensor& table) {
  const Tensor looked_up = group(ids.unsqueeze(0), {table.size(0)}, plan.skip).keys;
  const Tensor rows = take_rows(table, looked_up);
  const Tensor norms = Tensor::empty({rows.size(0), 1}, widened(rows.dtype()), rows.device());
  reduce({Reduce::Kind::norm, plan.order}, rows, DimSet::only(1), norms);
  const Tensor too_long = norms.empty_like(norms.dtype());
  map_into(too_long, Map::gt, {norms, plan.limit * (1 + rounding_of_norm(table.dtype()))});
  if (!read_scalar(summed_to(too_long, {})).to<bool>()) return {};

  const Tensor& factors = norms;
  map_into(factors, Map::add, {norms, 1e-7});
  map_into(factors, Map::div, {plan.limit, factors});
  map_into(factors, Map::where, {too_long, factors, 1});
  // In parts, since the rows are kept as they were.
  const Tensor target = contiguous(table);
  const std::int64_t count = rows.size(0);
  const std::int64_t part = rows.numel() > (1 << 20) ? ceil_div(count, 8) : count;
  for (std::int64_t first = 0; first < count; first += part) {
    const std::int64_t length = std::min(part, count - first);
    const Tensor old = rows.narrow(0, first, length);
    const Tensor own_factors = factors.narrow(0, first, length);
    const Tensor scaled = old.empty_like(old.dtype());
    const MapInput inputs[] = {old, own_factors};
    map(Map::mul, factors.dtype(), inputs, scaled);
    put_rows(scaled, looked_up.narrow(1, first, length), target);
  }
  if (!table.is_contiguous()) copy_into(target, table);
  return TableRows{looked_up, rows};
}

}  // namespace ember::detail
