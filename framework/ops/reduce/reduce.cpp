#include "framework/ops/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce/indexed_result.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"

namespace ember {
namespace {

using namespace detail;
using Kind = Reduce::Kind;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Which dimensions of an input are reduced.
struct Axes {
  Axes(const char* operation, const Variable& input, const Dims& dim)
      : name(operation),
        shape(dense(operation, input).shape()),
        dims(dim.empty() ? DimSet::all(shape.size()) : DimSet(operation, dim, shape)) {}

  /// Runs the kernel, into `out` if that is defined.
  [[nodiscard]] Variable compute(const Reduce& plan, const Variable& input, DType dtype,
                                 bool keepdim, const Variable& out = {}) const {
    const ProfileOperation profiled(name);
    if (out.defined() && is_floating(dtype)) dtype = promote_types(dtype, out.dtype());
    Result result(name, out, dims.reduce(shape, keepdim), dtype, input.device());
    result.reads(input);
    run(plan, input, result.tensor());
    return result.finish();
  }

  void run(const Reduce& plan, const Variable& input, const Tensor& result) const {
    backend_for(result).reduce(plan, value_of(input).tensor, dims, unsqueezed(result));
  }

  /// A result's layout with the reduced dimensions put back.
  [[nodiscard]] Tensor unsqueezed(const Tensor& result) const {
    if (result.dim() == shape.size()) return result;
    Layout layout = result.layout();
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (dims.contains(dim)) layout = layout.unsqueeze(dim);
    }
    return result.view(layout);
  }

  /// A result or its gradient, ready to broadcast against the input.
  [[nodiscard]] Variable aligned(const Variable& result) const {
    const bool broadcasts = result.dim() == 0 || result.dim() == shape.size();
    return broadcasts ? result : result.reshape(dims.reduce(shape, true));
  }

  [[nodiscard]] Dims listed() const {
    Dims list;
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (dims.contains(dim)) list.push_back(dim);
    }
    return list;
  }

  /// The elements behind each result.
  [[nodiscard]] std::int64_t count() const {
    std::int64_t product = 1;
    for (const std::int64_t dim : listed()) product *= shape[dim];
    return product;
  }

  /// For a reduction that has no value over no elements.
  void refuse_empty() const {
    if (count() == 0) fail("{}: dimensions {} of shape {} hold no elements", name, listed(), shape);
  }

  const char* name;
  Shape shape;
  DimSet dims;
};

Variable as_asked(const char* name, const Variable& input, const ReduceOptions& options) {
  if (!input.defined()) refuse_as_dense(name, input);
  return input.to(options.dtype.value_or(input.dtype()));
}

DType floats_only(const char* name, const Variable& input) {
  if (!is_floating(input.dtype())) refuse_non_floating(name, input.dtype());
  return autocast_wide(input.dtype());
}

DType total_dtype(const Variable& input, const ReduceOptions& options) {
  return options.dtype.value_or(is_floating(input.dtype()) ? autocast_wide(input.dtype())
                                                           : DType::int64);
}

// Gradients. Where a formula has no value, both its operands and its result are masked, so that no
// NaN reaches a higher order either.

Variable sum_over(const Axes& axes, const Variable& x) {
  return sum(x, axes.listed(), {.keepdim = true});
}

Variable sum_gradient(const Variable& g, const Axes& axes) {
  return axes.aligned(g).expand(axes.shape);
}

Variable mean_gradient(const Variable& g, const Axes& axes) {
  return sum_gradient(g / axes.count(), axes);
}

/// For each element, the product of the others in its column. Rows are multiplied in pairs, so
/// there is no division to break the derivatives at zeros, and the memory is linear.
Variable product_of_others(const Variable& rows) {
  const std::int64_t count = rows.size(0);
  Variable ones(filled({1, rows.size(1)}, 1, rows.dtype(), rows.device()));
  if (count == 1) return ones;
  const Variables halves = chunk(count % 2 == 0 ? rows : cat({rows, ones}), 2);
  const Variable other_pairs = product_of_others(halves[0] * halves[1]);
  return cat({other_pairs * halves[1], other_pairs * halves[0]}).narrow(0, 0, count);
}

Variable product_of_others(const Variable& x, const Axes& axes) {
  Dims order = axes.listed();
  for (int dim = 0; dim < x.dim(); ++dim) {
    if (!axes.dims.contains(dim)) order.push_back(dim);
  }
  Dims back = order;
  for (int dim = 0; dim < x.dim(); ++dim) back[order[dim]] = dim;
  const Variable moved = x.permute(order);
  return product_of_others(moved.reshape({axes.count(), -1})).reshape(moved.shape()).permute(back);
}

Variable prod_gradient(const Variable& g, const Variable& x, const Axes& axes) {
  const Variable is_zero = eq(x, 0);
  if (is_grad_enabled() && holds(any(is_zero))) {
    return axes.aligned(g) * product_of_others(wide(x), axes);
  }
  Variable factors = where(is_zero, 1, wide(x));
  const Variable product = prod(factors, axes.listed(), {.keepdim = true});
  const Variable zeros = minimum(sum_over(axes, is_zero), 2).to(DType::uint8);
  return axes.aligned(g) * where(eq(zeros, is_zero), product / std::move(factors), 0);
}

Variable extreme_gradient(const Variable& g, const Variable& x, const Variable& y,
                          const Axes& axes) {
  const Variable won = logical_or(eq(x, axes.aligned(y)), isnan(x));
  return where(won, axes.aligned(g) / sum_over(axes, won), 0);
}

/// Only `max` and `min` along one dimension have it.
Variable arg_extremum_gradient(const Variable& g, const Variable& indices, const Axes& axes) {
  if (axes.shape.empty()) return g;
  const auto dim = static_cast<int>(axes.listed()[0]);
  const Shape kept = axes.dims.reduce(axes.shape, true);
  const Variable zeros = Variable(filled({}, 0, g.dtype(), g.device())).expand(axes.shape);
  return IndexedElements{dim, indices.reshape(kept)}.assigned(axes.name, zeros, g.reshape(kept));
}

/// The saved result will not do: at large magnitudes it has lost the digits that matter.
Variable logsumexp_gradient(const Variable& g, const Variable& x, const Axes& axes) {
  if (x.numel() == 0) return sum_gradient(g, axes);
  const Variable top = amax(x.detach(), axes.listed(), {.keepdim = true});
  const Variable powers = (wide(x) - where(eq(top, -infinity), 0, top)).exp();
  return powers * (axes.aligned(g) / where(isinf(top), 1, sum_over(axes, powers)));
}

Variable var_gradient(const Variable& g, const Variable& x, const Axes& axes, double correction) {
  const double freedom = std::max(static_cast<double>(axes.count()) - correction, 0.0);
  const Variable values = wide(x);
  return (values - mean(values, axes.listed(), {.keepdim = true})) *
         (axes.aligned(wide(g)) * 2 / freedom);
}

/// `g / y`, but 0 where `y` is.
Variable over_nonzero(const Variable& g, const Variable& y) {
  const Variable is_zero = eq(y, 0);
  return where(is_zero, 0, wide(g) / where(is_zero, 1, y));
}

Variable stddev_gradient(const Variable& g, const Variable& x, const Variable& y, const Axes& axes,
                         double correction) {
  return var_gradient(over_nonzero(g, y) / 2, x, axes, correction);
}

Variable norm_gradient(const Variable& g, const Variable& x, const Variable& y, const Axes& axes,
                       double ord) {
  if (ord == 0) return Variable(filled(axes.shape, 0, x.dtype(), x.device()));
  if (ord == 1) return sign(x) * axes.aligned(g);
  if (ord == 2) return x * axes.aligned(over_nonzero(g, y));
  if (std::isinf(ord)) return sign(x) * extreme_gradient(g, x.abs(), y, axes);
  const Variable ratio = over_nonzero(x.abs(), axes.aligned(y));
  const Variable is_zero = eq(ratio, 0);
  return where(is_zero, 0, sign(x) * where(is_zero, 1, ratio).pow(ord - 1)) * axes.aligned(g);
}

// What pairs of operations share

Variable extreme(const char* name, Kind kind, const Variable& input, const Dims& dim,
                 const ReduceOptions& options) {
  const Variable x = as_asked(name, input, options);
  const Axes axes(name, x, dim);
  axes.refuse_empty();
  return record(name, axes.compute({kind}, x, x.dtype(), options.keepdim, options.out),
                wrt(x, extreme_gradient, x, saved_result, axes));
}

ValuesAndIndices extrema_with_indices(const char* name, Kind kind, const Variable& x,
                                      const Dims& dim, const ExtremeOptions& options) {
  const ProfileOperation profiled(name);
  const Axes axes(name, x, dim);
  axes.refuse_empty();
  IndexedResult result(name, options.out, axes.dims.reduce(axes.shape, options.keepdim), x);
  const Reduce plan{.kind = kind, .positions = axes.unsqueezed(result.indices.tensor())};
  axes.run(plan, x, result.values.tensor());
  const Variable values = result.values.finish();
  const Variable indices = result.indices.finish();
  return {record(name, values, wrt(x, arg_extremum_gradient, indices, axes)), indices};
}

Variable arg_extremum(const char* name, Kind kind, const Variable& input, const Dims& dim,
                      const ReduceOptions& options) {
  const Variable x = as_asked(name, input, options).detach();
  return extrema_with_indices(name, kind, x, dim, {options.keepdim, {{}, options.out}}).indices;
}

Variable truth(const char* name, Kind kind, const Variable& input, const Dims& dim,
               const ReduceOptions& options) {
  const Variable x = as_asked(name, input, options).detach();
  const DType dtype = x.dtype() == DType::uint8 ? DType::uint8 : DType::boolean;  // as in PyTorch
  return Axes(name, x, dim).compute({kind}, x, dtype, options.keepdim, options.out);
}

}  // namespace

Variable sum(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  const Variable x = as_asked("sum", input, options);
  const DType dtype = total_dtype(x, options);
  if (x.is_sparse()) return sparse_sum("sum", x.to(dtype), dim, options.keepdim, options.out);
  const Axes axes("sum", x, dim);
  return record("sum", axes.compute({Kind::sum}, x, dtype, options.keepdim, options.out),
                wrt(x, sum_gradient, axes));
}

Variable mean(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  const Variable x = as_asked("mean", input, options);
  const DType dtype = options.dtype.value_or(floats_only("mean", x));
  if (x.is_sparse()) return sparse_mean(x.to(dtype), dim, options.keepdim, options.out);
  const Axes axes("mean", x, dim);
  return record("mean", axes.compute({Kind::mean}, x, dtype, options.keepdim, options.out),
                wrt(x, mean_gradient, axes));
}

Variable prod(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  const Variable x = as_asked("prod", input, options);
  const Axes axes("prod", x, dim);
  return record(
      "prod", axes.compute({Kind::prod}, x, total_dtype(x, options), options.keepdim, options.out),
      wrt(x, prod_gradient, x, axes));
}

Variable logsumexp(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  const Variable x = as_asked("logsumexp", input, options);
  const Axes axes("logsumexp", x, dim);
  const DType dtype = is_floating(x.dtype()) ? total_dtype(x, options) : DType::float32;
  return record("logsumexp",
                axes.compute({Kind::logsumexp}, x, dtype, options.keepdim, options.out),
                wrt(x, logsumexp_gradient, x, axes));
}

Variable var(const Variable& input, const Dims& dim, const VarOptions& options) {
  const Axes axes("var", input, dim);
  const Reduce plan{Kind::variance, options.correction};
  return record("var",
                axes.compute(plan, input, floats_only("var", input), options.keepdim, options.out),
                wrt(input, var_gradient, input, axes, options.correction));
}

Variable stddev(const Variable& input, const Dims& dim, const VarOptions& options) {
  const Axes axes("stddev", input, dim);
  const Reduce plan{Kind::stddev, options.correction};
  return record(
      "stddev",
      axes.compute(plan, input, floats_only("stddev", input), options.keepdim, options.out),
      wrt(input, stddev_gradient, input, saved_result, axes, options.correction));
}

Variable vector_norm(const Variable& input, const Dims& dim, const VectorNormOptions& options) {
  if (is_sparse(input)) {
    return sparse_norm(input.to(autocast_wide(input.dtype())), dim, options.ord, options.keepdim,
                       options.out);
  }
  const Axes axes("vector_norm", input, dim);
  const DType dtype = floats_only("vector_norm", input);
  if (options.ord < 0 || options.ord == infinity) axes.refuse_empty();
  const Reduce plan{Kind::norm, options.ord};
  return record("vector_norm", axes.compute(plan, input, dtype, options.keepdim, options.out),
                wrt(input, norm_gradient, input, saved_result, axes, options.ord));
}

Variable amax(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return extreme("amax", Kind::max, input, dim, options);
}
Variable amin(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return extreme("amin", Kind::min, input, dim, options);
}
Variable max(const Variable& input) { return extreme("max", Kind::max, input, {}, {}); }
Variable min(const Variable& input) { return extreme("min", Kind::min, input, {}, {}); }

ValuesAndIndices max(const Variable& input, std::int64_t dim, const ExtremeOptions& options) {
  return extrema_with_indices("max", Kind::max, input, dim, options);
}
ValuesAndIndices min(const Variable& input, std::int64_t dim, const ExtremeOptions& options) {
  return extrema_with_indices("min", Kind::min, input, dim, options);
}
Variable argmax(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return arg_extremum("argmax", Kind::max, input, dim, options);
}
Variable argmin(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return arg_extremum("argmin", Kind::min, input, dim, options);
}

Variable any(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return truth("any", Kind::any, input, dim, options);
}
Variable all(const Variable& input, const Dims& dim, const ReduceOptions& options) {
  return truth("all", Kind::all, input, dim, options);
}

// Over all dimensions

Variable sum(const Variable& input, const ReduceOptions& options) {
  return sum(input, {}, options);
}
Variable mean(const Variable& input, const ReduceOptions& options) {
  return mean(input, {}, options);
}
Variable prod(const Variable& input, const ReduceOptions& options) {
  return prod(input, {}, options);
}
Variable logsumexp(const Variable& input, const ReduceOptions& options) {
  return logsumexp(input, {}, options);
}
Variable amax(const Variable& input, const ReduceOptions& options) {
  return amax(input, {}, options);
}
Variable amin(const Variable& input, const ReduceOptions& options) {
  return amin(input, {}, options);
}
Variable argmax(const Variable& input, const ReduceOptions& options) {
  return argmax(input, {}, options);
}
Variable argmin(const Variable& input, const ReduceOptions& options) {
  return argmin(input, {}, options);
}
Variable any(const Variable& input, const ReduceOptions& options) {
  return any(input, {}, options);
}
Variable all(const Variable& input, const ReduceOptions& options) {
  return all(input, {}, options);
}
Variable var(const Variable& input, const VarOptions& options) { return var(input, {}, options); }
Variable stddev(const Variable& input, const VarOptions& options) {
  return stddev(input, {}, options);
}
Variable vector_norm(const Variable& input, const VectorNormOptions& options) {
  return vector_norm(input, {}, options);
}

}  // namespace ember
