// Products that have a sparse operand or a sparse result.

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/embedding.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/sparse.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

// A coalesced pattern and its values are a matrix. Each of the next three products with one is
// linear in both its Variables, and has two of them as its derivatives.

using V = const Variable&;

Variable transposed_product(V g, const Ref<Pattern>& pattern, V values);
Variable sampled_product(V g, const Ref<Pattern>& pattern, V b);

Variable product(V values, const Ref<Pattern>& pattern, V b) {
  const Tensor result = Tensor::empty({pattern->shape[0], b.size(1)}, b.dtype(), b.device());
  backend_for(result).sparse_matmul(pattern->indices, contiguous(value_of(values).tensor),
                                    value_of(b).tensor, result);
  return record("matmul", Variable(result), wrt(values, sampled_product, pattern, b),
                wrt(b, transposed_product, pattern, values));
}

Variable transposed_product(V g, const Ref<Pattern>& pattern, V values) {
  // The entries are in order of their rows, which a sort by column keeps.
  const Shape shape{pattern->shape[1], pattern->shape[0]};
  const Tensor columns = pattern->indices.narrow(0, 1, 1);
  const Tensor order = backend_for(columns).group(columns, {shape[0]}, skip_nothing).order;
  const Tensor indices = pattern->indices.empty_like(DType::int64);
  for (const int dim : {0, 1})
    backend_for(order).gather(pattern->indices.select(0, 1 - dim), 0, order,
                              indices.select(0, dim));
  return product(index_select(values, 0, Variable(order)), make_ref<Pattern>(shape, indices, true),
                 g);
}

/// `g @ transpose(b)` at the pattern's entries.
Variable sampled_product(V g, const Ref<Pattern>& pattern, V b) {
  const Tensor result = Tensor::empty({pattern->nnz()}, b.dtype(), b.device());
  backend_for(result).sampled_matmul(pattern->indices, contiguous(value_of(g).tensor),
                                     contiguous(value_of(b).tensor), result);
  const auto of_b = [](V values, const Ref<Pattern>& entries, V left) {
    return transposed_product(left, entries, values);
  };
  return record("sampled_matmul", Variable(result), wrt(g, product, pattern, b),
                wrt(b, of_b, pattern, g));
}

/// A sparse matrix times a dense one.
Variable times_matrix(const Variable& a, const Variable& b) {
  const SparseParts entries = SparseParts::of("matmul", a);
  if (a.sparse_dim() == 1) {
    return densify(assemble(trusted_pattern({a.size(0), b.size(1)}, entries.indices(), true),
                            matmul(entries.values, b)));
  }
  if (!is_floating(b.dtype())) refuse_non_floating("matmul", b.dtype());
  return product(entries.values, entries.pattern, b);
}

/// A sparse matrix times a dense vector, matrix or batch of matrices.
Variable times_dense(const Variable& a, const Variable& b) {
  if (b.dim() == 2) return times_matrix(a, b);
  const int inner = std::max(b.dim() - 2, 0);
  const Variable rows_first = transpose(b, 0, inner);
  Shape shape = rows_first.shape();
  const Variable flat =
      times_matrix(a, reshape(rows_first, {shape[0], shape.slice(1, shape.size()).numel()}));
  shape[0] = a.size(0);
  return transpose(reshape(flat, shape), 0, inner);
}

/// For each group, the sum over its entries e of `weights[e] * table[rows[e]]`.
Variable weighted_sums(const Groups& groups, V weights, V table, V rows) {
  const Variable order(groups.order);
  return embedding_bag(
      index_select(rows, 0, order), table, Variable(groups.offsets),
      {.mode = BagMode::sum, .per_sample_weights = index_select(weights, 0, order)});
}

/// Entry (i, k) of `a` scales each block in row k of `b`, and adds it to row i of the result. The
/// blocks are elements or whole rows.
Variable entries_times_blocks(const SparseParts& a, const SparseParts& b, const Shape& shape) {
  const auto [of_a, of_b] = equal_pairs(a.indices()[1], b.indices()[0]);
  Variables keys{index_select(a.indices()[0], 0, of_a)};
  if (b.pattern->sparse_dim() == 2) keys.push_back(index_select(b.indices()[1], 0, of_b));
  const Groups groups = grouped_by(keys, shape.slice(0, b.pattern->sparse_dim()));
  const auto pattern = make_ref<Pattern>(shape, groups.keys, true);
  const Variable scales = index_select(a.values, 0, of_a);
  if (b.values.dim() == 1) {
    const Variable nothing(filled({}, 0, scales.dtype(), scales.device()).expand({pattern->nnz()}));
    const IndexedElements places{0, Variable(group_of_each(groups))};
    return assemble(pattern,
                    places.added("matmul", nothing, scales * index_select(b.values, 0, of_b)));
  }
  const Variable blocks = reshape(b.values, {b.pattern->nnz(), pattern->dense_shape().numel()});
  const Variable sums = weighted_sums(groups, scales, blocks, of_b);
  return assemble(pattern, reshape(sums, pattern->values_shape()));
}

/// Each whole row of `a` meets each column in which `b` stores anything, so no pairs are listed.
Variable rows_times_entries(const SparseParts& a, const SparseParts& b, const Shape& shape) {
  const Groups columns = grouped_by({b.indices()[1]}, {shape[1]});
  const Variable sums =
      weighted_sums(columns, b.values, a.values.t().contiguous(), b.indices()[0]).t();
  const Variable grid =
      stack({expand(a.indices().t(), sums.shape()), expand(Variable(columns.keys), sums.shape())});
  return assemble(trusted_pattern(shape, flatten(grid, 1), true), flatten(sums));
}

Variable both_sparse_matmul(const Variable& a, const Variable& b) {
  if (!is_floating(a.dtype())) refuse_non_floating("matmul", a.dtype());
  const Shape shape{a.size(0), b.size(1)};
  const SparseParts right = SparseParts::of("matmul", wide(b));
  if (a.sparse_dim() < b.sparse_dim())
    return rows_times_entries(SparseParts::of("matmul", wide(a)), right, shape).to(a.dtype());
  return entries_times_blocks(SparseParts::of("matmul", wide(a), 2), right, shape).to(a.dtype());
}

/// The entries of a batch of matrices, as those of one matrix that has them along its diagonal.
Ref<Pattern> block_diagonal(const SparseParts& batch) {
  const Shape& shape = batch.pattern->shape;
  if (shape.size() == 2) return batch.pattern;
  const Variable indices = batch.indices();
  Variable matrix = indices[0];
  for (int dim = 1; dim < shape.size() - 2; ++dim) matrix = matrix * shape[dim] + indices[dim];
  const std::int64_t count = shape.slice(0, shape.size() - 2).numel();
  return trusted_pattern(
      {count * shape[-2], count * shape[-1]},
      stack({matrix * shape[-2] + indices[-2], matrix * shape[-1] + indices[-1]}), true);
}

/// The shape of `mat1 @ mat2`, to which `input` must broadcast.
Shape sampled_shape(const Shape& input, const Shape& mat1, const Shape& mat2) {
  const int rank = mat1.size();
  if (rank < 2 || mat2.size() != rank || mat1[-1] != mat2[-2] ||
      mat1.slice(0, rank - 2) != mat2.slice(0, rank - 2)) {
    fail("sampled_addmm: expected mat1 [..., n, k] and mat2 [..., k, m], but got {} and {}", mat1,
         mat2);
  }
  Shape shape = mat1;
  shape[-1] = mat2[-1];
  if (input != shape && input != shape.slice(rank - 2, rank)) {
    fail(
        "sampled_addmm: input must have the product's shape {}, or that of one of its matrices, "
        "but has {}",
        shape, input);
  }
  return shape;
}

}  // namespace

Variable sparse_matmul(const Variable& a, const Variable& b, const Variable& out) {
  if ((a.is_sparse() && a.dim() != 2) || (b.is_sparse() && b.dim() != 2)) {
    fail(
        "matmul: a sparse operand must be a matrix, but the shapes are {} and {}; call to_dense "
        "first",
        a.shape(), b.shape());
  }
  if (a.is_sparse() && b.is_sparse()) {
    refuse_sparse_out("matmul", out);
    return both_sparse_matmul(a, b);
  }
  const auto flipped = [](const Variable& x) { return x.dim() < 2 ? x : transpose(x, -1, -2); };
  return deliver(
      "matmul",
      a.is_sparse() ? times_dense(a, b) : flipped(times_dense(flipped(b), flipped(a))).contiguous(),
      out);
}

}  // namespace ember::detail

namespace ember {

Variable sampled_addmm(const Variable& input, const Variable& mat1, const Variable& mat2,
                       const SampledAddmmOptions& options) {
  using namespace detail;
  constexpr const char* name = "sampled_addmm";
  const Tensor& left = dense(name, mat1);
  const Tensor& right = dense(name, mat2);
  if (!is_sparse(input))
    fail("sampled_addmm: input gives the pattern, so it must be sparse; call to_sparse first");
  if (autocast_promotes(input, mat1) || autocast_promotes(input, mat2))
    return sampled_addmm(wide(input), wide(mat1), wide(mat2), options);
  const ProfileOperation profiled(name);
  check_same_device(name, left, right);
  check_same_device(name, value_of(input).tensor, left);
  if (!is_floating(left.dtype()) || right.dtype() != left.dtype() ||
      input.dtype() != left.dtype()) {
    fail("sampled_addmm: expected floats of one dtype, but input is {}, mat1 {} and mat2 {}",
         input.dtype(), left.dtype(), right.dtype());
  }
  const Shape shape = sampled_shape(input.shape(), left.shape(), right.shape());

  const NoAutocast in_the_dtype_of_input;
  const SparseParts repeated = broadcast_entries(name, wide(input), shape);
  const SparseParts entries = SparseParts::of(name, repeated.with(repeated.values), shape.size());
  const Variable products = sampled_product(flatten(wide(mat1), 0, -2), block_diagonal(entries),
                                            flatten(transpose(wide(mat2), -1, -2), 0, -2));
  return entries.with(
      add(entries.values * options.beta, products, {.alpha = options.alpha}).to(left.dtype()));
}

}  // namespace ember
