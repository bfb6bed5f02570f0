#include "framework/backend/common/borders.hpp"

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {
namespace {

/// With rows up to this long, one contiguous fill of everything costs less than a strided one for
/// each end of the rows.
constexpr std::int64_t short_row_bytes = 1024;

}  // namespace

Tensor middle_of(Tensor whole, const PadPlan& plan, int dims) {
  for (int dim = 0; dim < dims; ++dim)
    whole =
        whole.narrow(dim, plan.before[dim], whole.size(dim) - plan.before[dim] - plan.after[dim]);
  return whole;
}

Border::Border(const Tensor& whole, const PadPlan& plan, int axis, Side which)
    : dim(axis), side(which), middle(middle_of(whole, plan, dim + 1)) {
  const Tensor band = middle_of(whole, plan, dim);
  margin = side == Side::before
               ? band.narrow(dim, 0, plan.before[dim])
               : band.narrow(dim, band.size(dim) - plan.after[dim], plan.after[dim]);
}

Tensor Border::origins(PadPlan::Mode mode) const {
  using enum PadPlan::Mode;
  const std::int64_t width = margin.size(dim);
  const std::int64_t extent = middle.size(dim);
  const bool first = side == Side::before;
  Tensor line = Tensor::empty({width}, DType::int64, margin.device());
  Backend& backend = backend_for(line);
  if (mode == reflect) backend.arange(first ? width : extent - 2, -1, line);
  if (mode == replicate) backend.arange(first ? 0 : extent - 1, 0, line);
  if (mode == circular) backend.arange(first ? extent - width : 0, 1, line);
  while (line.dim() < margin.dim() - dim) line = line.unsqueeze(1);
  return line.expand(margin.shape());
}

std::vector<Border> borders_of(const Tensor& whole, const PadPlan& plan) {
  std::vector<Border> borders;
  for (int dim = whole.dim() - 1; dim >= 0; --dim) {
    if (plan.before[dim] > 0) borders.emplace_back(whole, plan, dim, Border::Side::before);
    if (plan.after[dim] > 0) borders.emplace_back(whole, plan, dim, Border::Side::after);
  }
  return borders;
}

void Backend::pad(const PadPlan& plan, const Tensor& from, const Tensor& to) {
  const bool is_constant = plan.mode == PadPlan::Mode::constant;
  std::vector<Border> borders = borders_of(to, plan);
  if (is_constant && !borders.empty() && borders.front().dim == to.dim() - 1 &&
      to.size(-1) * size_of(to.dtype()) <= short_row_bytes) {
    fill(to, plan.value);
    borders.clear();
  }
  copy(from, middle_of(to, plan, to.dim()));
  for (const Border& border : borders) {
    if (is_constant) {
      fill(border.margin, plan.value);
    } else {
      gather(border.middle, border.dim, border.origins(plan.mode), border.margin);
    }
  }
}

}  // namespace ember::detail
