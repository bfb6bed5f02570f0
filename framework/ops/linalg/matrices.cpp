#include "framework/ops/linalg/matrices.hpp"

#include <algorithm>
#include <vector>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/linalg/summed_product.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {
namespace {

/// Above this, the workspace of `eigh` or `svd` has more elements than LAPACK can count.
constexpr std::int64_t most_spectral_values = 20'000;

Shape batch_shape(const Tensor& matrices) { return matrices.shape().slice(0, matrices.dim() - 2); }

Tensor transposes(const Tensor& matrices) {
  return matrices.transpose(matrices.dim() - 2, matrices.dim() - 1);
}

void check_countable(std::int64_t rows, std::int64_t columns) {
  if (Shape{rows, columns}.numel() > INT32_MAX)
    fail("a matrix must have fewer than 2^31 elements, but one is {} x {}", rows, columns);
}

/// Allocates the results for `input` [batch, m, n].
Factorization planned(Factorization::Kind kind, const Tensor& input, Vectors vectors) {
  using Kind = Factorization::Kind;
  const std::int64_t batch = input.size(0);
  const std::int64_t m = input.size(1);
  const std::int64_t n = input.size(2);
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    check_countable(rows, columns);
    return empty_column_major(batch, rows, columns, input);
  };
  Factorization plan{.kind = kind, .vectors = vectors != Vectors::none, .input = input};
  if (kind == Kind::eigh || kind == Kind::svd) {
    if (n > most_spectral_values)
      fail("a matrix may have up to {} values, but these have {}", most_spectral_values, n);
    plan.values = Tensor::empty({batch, n}, input.dtype(), input.device());
  }
  plan.factors = matrices(m, n);
  plan.status = Tensor::empty({batch}, DType::int32, input.device());
  if (kind == Kind::lu) plan.pivots = Tensor::empty({batch, n}, DType::int32, input.device());
  if (plan.vectors && kind != Kind::eigh)
    plan.left = matrices(m, vectors == Vectors::full ? m : std::min(m, n));
  if (plan.vectors && kind == Kind::svd) plan.right = matrices(n, n);
  return plan;
}

Tensor solve_broadcast(SystemForm form, Tensor a, const Tensor& pivots, const Tensor& b) {
  using Kind = LinearSystem::Kind;
  const Shape batch = broadcast_shapes("in the batch dimensions", batch_shape(a), batch_shape(b));
  const std::int64_t n = b.size(-2);
  const Shape shape = join(batch, {n, b.size(-1)});
  if (shape.numel() == 0) return Tensor::empty(shape, b.dtype(), b.device());
  check_countable(n, std::max(n, b.size(-1)));
  // A row-major triangle is the other triangle of a column-major transpose.
  if (form.kind != Kind::lu && a.is_contiguous()) {
    a = transposes(a);
    form.kind = form.kind == Kind::lower ? Kind::upper : Kind::lower;
    form.transposed = !form.transposed;
  }
  // A lone matrix takes the right-hand sides of the whole batch as one system.
  const bool is_lone = a.numel() == n * n && shape.numel() <= INT32_MAX;
  const Shape own = is_lone ? batch_shape(a) : batch;
  const std::int64_t systems = own.numel();
  const std::int64_t columns = shape.numel() / (systems * n);
  const auto packed = [&](const Tensor& x, const Shape& item) {
    return contiguous(reshaped(x.expand(join(own, item)), join({systems}, item)));
  };
  const Tensor sides = transposes(b.expand(shape));
  const LinearSystem system{.kind = form.kind,
                            .transposed = form.transposed,
                            .unit_diagonal = form.unit_diagonal,
                            .matrices = transposes(packed(transposes(a), {n, n})),
                            .pivots = pivots.defined() ? packed(pivots, {n}) : pivots,
                            .right_sides = transposes(reshaped(sides, {systems, columns, n})),
                            .solutions = empty_column_major(systems, n, columns, b)};
  backend_for(b).solve(system);
  return contiguous(transposes(reshaped(transposes(system.solutions), sides.shape())));
}

Variables system_gradients(const Variable& g, const char* operation, SystemForm form,
                           const Variable& a, const Variable& factors, const Variable& pivots,
                           const Variable& x, const std::vector<bool>& wanted) {
  const Variable of_b =
      solved(operation, {form.kind, !form.transposed, form.unit_diagonal}, a, factors, pivots, g);
  if (!wanted[0]) return {Variable(), of_b};
  Variable of_a = form.transposed ? summed_product(x, flipped(-of_b), a.shape())
                                  : summed_product(-of_b, flipped(x), a.shape());
  if (form.kind == LinearSystem::Kind::lower) of_a = tril(of_a, form.unit_diagonal ? -1 : 0);
  if (form.kind == LinearSystem::Kind::upper) of_a = triu(of_a, form.unit_diagonal ? 1 : 0);
  return {of_a, wanted[1] ? of_b : Variable()};
}

}  // namespace

Variable float_matrices(const char* operation, const Variable& a) {
  if (dense(operation, a).dim() < 2)
    fail("{}: expected matrices [..., m, n], but the shape is {}", operation, a.shape());
  if (!is_floating(a.dtype())) refuse_non_floating(operation, a.dtype());
  return a.to(widened(a.dtype()));
}

Variable square_matrices(const char* operation, const Variable& a) {
  if (dense(operation, a).dim() < 2 || a.size(-2) != a.size(-1))
    fail("{}: expected square matrices [..., n, n], but the shape is {}", operation, a.shape());
  return float_matrices(operation, a);
}

void check_operands(const char* operation, const Variable& a, const Variable& b) {
  check_same_device(operation, dense(operation, a), dense(operation, b));
  if ((a.dtype() != b.dtype() && !autocast_promotes(a, b)) || a.dtype() == DType::boolean) {
    fail("{}: expected numbers of one dtype, but got {} and {}; convert with to(dtype)", operation,
         a.dtype(), b.dtype());
  }
}

Variable narrowed_like(const Variable& result, const Variable& input) {
  return result.contiguous().to(autocast_wide(input.dtype()));
}

Variable identities_like(const Variable& a) {
  return eye(a.size(-2), a.size(-1), like(a, {})).expand(a.shape());
}

void refuse_failed(const char* operation, const Variable& failed, const char* problem) {
  if (!holds(any(failed))) return;
  if (failed.dim() == 0) fail("{}: the matrix {}", operation, problem);
  auto first = read_scalar(value_of(argmax(failed.to(DType::uint8))).tensor).to<std::int64_t>();
  Dims place;
  for (int dim = failed.dim() - 1; dim >= 0; --dim) {
    place.insert(0, first % failed.size(dim));
    first /= failed.size(dim);
  }
  fail("{}: the matrix at {} of the batch {}", operation, place, problem);
}

MatrixFactors factorized(const char* operation, Factorization::Kind kind, const Variable& a,
                         Vectors vectors) {
  const Tensor& matrices = dense(operation, a);
  const Shape batch = batch_shape(matrices);
  const auto unflattened = [&](const Tensor& x) {
    return x.defined() ? Variable(reshaped(x, join(batch, x.shape().slice(1, x.dim()))))
                       : Variable();
  };
  return with_error_context(operation, [&] {
    const Factorization plan =
        planned(kind, reshaped(matrices, {batch.numel(), a.size(-2), a.size(-1)}), vectors);
    if (matrices.numel() > 0) {
      backend_for(matrices).factorize(plan);
    } else {
      fill(plan.status, 0);
      if (plan.left.defined())
        copy_into(value_of(identities_like(Variable(plan.left))).tensor, plan.left);
    }
    return MatrixFactors{unflattened(plan.factors), unflattened(plan.left),
                         unflattened(plan.right),   unflattened(plan.values),
                         unflattened(plan.pivots),  unflattened(plan.status)};
  });
}

Variable solutions_of(const char* operation, SystemForm form, const Variable& matrices,
                      const Variable& pivots, const Variable& b) {
  const Tensor& sides = dense(operation, b);
  return Variable(with_error_context(operation, [&] {
    return solve_broadcast(form, value_of(matrices).tensor,
                           pivots.defined() ? value_of(pivots).tensor : Tensor(), sides);
  }));
}

Variable solved(const char* operation, SystemForm form, const Variable& a, const Variable& factors,
                const Variable& pivots, const Variable& b) {
  return record(operation, solutions_of(operation, form, factors, pivots, b),
                wrt_all({a, b}, system_gradients, operation, form, a, factors, pivots, saved_result,
                        wanted_inputs));
}

}  // namespace ember::detail
