// Each finds positions in a stable order and then gathers, which gives the gradients.

#include "framework/ops/quantile.hpp"

#include <algorithm>
#include <optional>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/reduce/indexed_result.hpp"

namespace ember {
namespace {

using namespace detail;

/// The lines along `dim`, or all elements as one line.
struct RankedLines {
  RankedLines(const char* name, const Variable& input, std::optional<std::int64_t> dim,
              bool keepdim)
      : shape(dense(name, input).shape()),
        axis(dim ? wrap_dim(name, *dim, shape) : 0),
        lines(dim && !shape.empty() ? input : input.reshape({input.numel()})),
        length(lines.size(axis)) {
    if (length == 0) fail("{}: there are no elements to choose from in shape {}", name, shape);
    const DimSet dims = dim ? DimSet(name, *dim, shape) : DimSet::all(shape.size());
    shape = dims.reduce(shape, keepdim);
  }

  /// Where each line has the `count` elements from rank `first` on.
  [[nodiscard]] Variable positions(std::int64_t first, std::int64_t count) const {
    Shape picked = lines.shape();
    picked[axis] = count;
    const Tensor indices = Tensor::empty(picked, DType::int64, lines.device());
    const auto along = [&](const Tensor& all) { return all.transpose(axis, all.dim() - 1); };
    backend_for(indices).sort(along(value_of(lines).tensor), false, first,
                              along(indices.empty_like(lines.dtype())), along(indices));
    return Variable(indices);
  }

  Shape shape;  ///< of a result with one element per line
  int axis;
  Variable lines;
  std::int64_t length;
};

/// Where each line has its median, or its first NaN.
Variable median_positions(const RankedLines& x) {
  const Variable values = x.lines.detach();
  Variable middle = x.positions((x.length - 1) / 2, 1);
  if (!is_floating(values.dtype())) return middle;
  const ValuesAndIndices top = max(values, x.axis, {.keepdim = true});
  return where(isnan(top.values), top.indices, middle);
}

Variable median_gradient(const Variable& g, const Variable& x, const Variable& y) {
  const Variable won = logical_or(x == y, isnan(x));
  return where(won, wide(g) / sum(won), 0);
}

/// `q` as 1-D float64, but with the precision of the input's arithmetic, as in PyTorch.
Variable checked_shares(const Operand& q, const Tensor& input) {
  const DType dtype = widened(input.dtype());
  if (q.is_number()) {
    if (const auto share = q.number().to<double>(); !(share >= 0 && share <= 1))
      fail("quantile: q must be in [0, 1], but is {}", q.number());
    return Variable(filled({1}, q.number(), dtype, input.device())).to(DType::float64);
  }
  const Tensor& shares = dense("quantile", q.variable());
  check_same_device("quantile", input, shares);
  if (shares.dim() > 1 || !is_floating(shares.dtype())) {
    fail("quantile: q must be 0-d or 1-D floats, but is {} of shape {}", shares.dtype(),
         shares.shape());
  }
  if (!holds(all(logical_and(q >= 0, q <= 1))))
    fail("quantile: q must be in [0, 1], but has a value outside");
  return q.variable().to(dtype).to(DType::float64).reshape({shares.numel()});
}

/// The values at fractional `ranks`, which take the place of the lines' dimension. Where they are
/// known to be one `share`, only the elements around it are put in order.
Variable at_ranks(const RankedLines& x, const Variable& ranks, std::optional<double> share,
                  QuantileInterpolation mode) {
  const auto first =
      static_cast<std::int64_t>(share.value_or(0) * static_cast<double>(x.length - 1));
  const Variable order =
      x.positions(first, share ? std::min<std::int64_t>(2, x.length - first) : x.length);
  const auto along = [&](const Variable& line) {
    Shape shape = DimSet::all(x.lines.dim()).reduce(x.lines.shape(), true);
    shape[x.axis] = line.numel();
    return line.reshape(shape);
  };
  // A line that has any gives its last NaN.
  const Variable steps = along(Variable(iota_tensor(x.length, ranks.device())));
  const Variable last = amax(where(isnan(x.lines), steps, 0), x.axis, {.keepdim = true});
  const Variable has_nan = isnan(gather(x.lines.detach(), x.axis, last));
  const auto at = [&](const Variable& whole) {
    const Variable positions = index_select(order, x.axis, whole.to(DType::int64) - first);
    return wide(gather(x.lines, x.axis, where(has_nan, last, positions)));
  };
  const Variable fixed = ranks.detach();
  if (mode == QuantileInterpolation::lower) return at(floor(fixed));
  if (mode == QuantileInterpolation::higher) return at(ceil(fixed));
  if (mode == QuantileInterpolation::nearest) return at(round(fixed));

  const Variable below = floor(fixed);
  if (mode == QuantileInterpolation::midpoint) return lerp(at(below), at(ceil(fixed)), 0.5);
  const Variable weights = along((ranks - below).to(widened(x.lines.dtype())));
  return lerp(at(below), at(ceil(fixed)), weights);
}

Variable quantile_of(const Variable& input, const Operand& q, std::optional<std::int64_t> dim,
                     const QuantileOptions& options) {
  const ProfileOperation profiled("quantile");
  const RankedLines x("quantile", input, dim, options.keepdim);
  if (!is_floating(input.dtype())) refuse_non_floating("quantile", input.dtype());
  const Variable ranks = checked_shares(q, value_of(input).tensor) * (x.length - 1);

  const Shape shape = q.is_number() ? x.shape : join(q.variable().shape(), x.shape);
  std::optional<double> share;
  if (q.is_number())
    share =
        input.dtype() == DType::float64 ? q.number().to<double>() : double{q.number().to<float>()};
  const Variable found = at_ranks(x, ranks, share, options.interpolation);
  const Variable result = found.unsqueeze(0).transpose(0, x.axis + 1).reshape(shape).contiguous();
  return deliver("quantile", result.to(autocast_wide(input.dtype())), options.out);
}

}  // namespace

Variable median(const Variable& input, const Into& into) {
  const ProfileOperation profiled("median");
  const Tensor& tensor = dense("median", input);
  Variable value;
  if (tensor.numel() == 0 && is_floating(tensor.dtype())) {
    value = mean(input.detach()).to(tensor.dtype());  // NaN
  } else {
    const RankedLines x("median", input.detach(), {}, false);
    value = gather(x.lines, 0, median_positions(x)).reshape({}).clone();
  }
  return deliver("median",
                 record("median", value, wrt(input, median_gradient, input, saved_result)),
                 into.out);
}

ValuesAndIndices median(const Variable& input, std::int64_t dim, const ExtremeOptions& options) {
  const ProfileOperation profiled("median");
  const RankedLines x("median", input, dim, options.keepdim);
  const IndexedResult checked("median", options.out, x.shape, input);
  const Variable positions = median_positions(x);
  const Variable values = gather(x.lines, x.axis, positions).reshape(x.shape);
  return {deliver("median", values, options.out.values),
          deliver("median", positions.reshape(x.shape), options.out.indices)};
}

Variable quantile(const Variable& input, const Operand& q, std::int64_t dim,
                  const QuantileOptions& options) {
  return quantile_of(input, q, dim, options);
}

Variable quantile(const Variable& input, const Operand& q, const QuantileOptions& options) {
  return quantile_of(input, q, {}, options);
}

}  // namespace ember
