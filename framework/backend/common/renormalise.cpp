// `max_norm`, out of other kernels.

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
  const Tensor scaled = rows.empty_like(rows.dtype());
  const MapInput inputs[] = {rows, factors};
  map(Map::mul, factors.dtype(), inputs, scaled);
  overwrite_rows({looked_up, scaled}, table);
  return TableRows{looked_up, rows};
}

}  // namespace ember::detail
