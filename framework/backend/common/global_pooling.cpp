#include "framework/backend/common/global_pooling.hpp"

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {
namespace {

using Kind = Pooling::Kind;

Tensor as_rows(const Tensor& planes, std::int64_t size) {
  return reshaped(planes, {planes.numel() / size, size});
}

}  // namespace

bool is_global(const Pooling& plan) {
  return !plan.adaptive && plan.divisor == 1 &&
         std::ranges::all_of(plan.axes, [](const WindowAxis& axis) {
           return axis.kernel == axis.input && axis.padding == 0 && axis.dilation == 1;
         });
}

void pool_globally(const Pooling& plan, const Tensor& input, const Tensor& out,
                   const Tensor& positions) {
  const std::int64_t size = plan.input_plane();
  const Tensor result = as_rows(out, 1);
  Reduce reduce{plan.kind == Kind::sum ? Reduce::Kind::sum : Reduce::Kind::mean};
  if (plan.kind == Kind::max)
    reduce = {.kind = Reduce::Kind::max, .positions = result.empty_like(DType::int64)};
  backend_for(input).reduce(reduce, as_rows(input, size), DimSet::only(1), result);
  if (plan.kind != Kind::max) return;
  if (positions.defined()) copy_into(reduce.positions, as_rows(positions, 1));
  // Of two zeros the reduction may give either, so the value is read from the winner's place.
  backend_for(input).gather(as_rows(input, size), 1, reduce.positions, result);
}

void pool_globally_backward(const Pooling& plan, const Tensor& gradient, const Tensor& out) {
  const Tensor g = as_rows(gradient, 1);
  const Tensor shares = g.empty_like(g.dtype());
  map_into(shares, Map::div, {g, plan.kind == Kind::mean ? plan.input_plane() : 1});
  copy_into(shares, as_rows(out, plan.input_plane()));
}

}  // namespace ember::detail
