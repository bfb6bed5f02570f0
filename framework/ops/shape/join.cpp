#include "framework/ops/join.hpp"

#include <algorithm>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using Sizes = std::vector<std::int64_t>;

/// Checks what `cat` and `stack` both ask of their arguments.
DType joined_dtype(const char* operation, const Variables& tensors) {
  if (tensors.empty()) fail("{}: expected at least one Variable, but got none", operation);
  const Tensor& first = dense(operation, tensors.front());
  DType dtype = first.dtype();
  for (const Variable& x : tensors) {
    check_same_device(operation, first, dense(operation, x));
    dtype = promote_types(dtype, x.dtype());
  }
  return dtype;
}

bool fits_anywhere(const Shape& shape) { return shape == Shape{0}; }

/// The shape of the result of `cat`, whose other extents are those of `model`.
Shape concatenated(const Variables& tensors, const Shape& model, int axis) {
  Shape total = model;
  total[axis] = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Shape shape = tensors[i].shape();
    if (fits_anywhere(shape)) continue;
    const bool same_rank = shape.size() == model.size();
    const std::int64_t extent = same_rank ? std::exchange(shape[axis], model[axis]) : 0;
    if (shape != model) {
      fail("cat: Variable {} has shape {}, which differs from {} outside dimension {}", i,
           tensors[i].shape(), model, axis);
    }
    if (__builtin_add_overflow(total[axis], extent, &total[axis]))
      fail("cat: the extents along dimension {} add up to more than an int64 holds", axis);
  }
  return total;
}

/// The derivative of `cat`. It reads the extents from the node, and so has nothing to save.
auto wrt_parts(const Variables& tensors, int axis) {
  const auto rule = [axis](const RuleCall& call) {
    Sizes sizes;
    for (const Node::Input& input : call.node.inputs)
      sizes.push_back(fits_anywhere(input.signature.shape) ? 0 : input.signature.shape[axis]);
    Variables parts = split(call.gradients[0], sizes, axis);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (sizes[i] == 0 && call.wanted[i] != 0) parts[i] = zeros_for(call.node.inputs[i].signature);
    }
    set_rule_results(call, std::move(parts));
  };
  return Derivative(std::span(tensors), [rule](Recorder&, auto) { return rule; });
}

int cut_dim(const char* operation, const Variable& x, std::int64_t dim) {
  if (dense(operation, x).dim() == 0) fail("{}: a 0-d Variable has no dimension to cut", operation);
  return wrap_dim(operation, dim, x.shape());
}

/// Puts views of `x` on the tape as the results of one node, whose rule joins their gradients.
template <class Join>
Variables record_pieces(const char* operation, const Variable& x, Variables pieces, Join join) {
  record_results<Variables>(operation, pieces, Aliasing::allow, wrt(x, join));
  for (const Variable& piece : pieces) link_to_base(piece, x);
  return pieces;
}

Variables cut(const char* operation, const Variable& x, const Sizes& sizes, int axis) {
  const ProfileOperation profiled(operation);
  Variables pieces;
  pieces.reserve(sizes.size());
  std::int64_t start = 0;
  for (const std::int64_t size : sizes)
    pieces.emplace_back(value_of(x).tensor.narrow(axis, std::exchange(start, start + size), size));
  return record_pieces(operation, x, std::move(pieces),
                       [axis](const Variables& g) { return cat(g, axis); });
}

Sizes repeated(const char* operation, std::int64_t count, std::int64_t size) {
  return with_error_context(operation, [&] { return Sizes(count, size); });
}

/// For an `extent` above 0.
Sizes even_sizes(const char* operation, std::int64_t extent, std::int64_t size) {
  Sizes sizes = repeated(operation, ceil_div(extent, size), size);
  sizes.back() = (extent - 1) % size + 1;
  return sizes;
}

}  // namespace

Variable cat(const Variables& tensors, std::int64_t dim) { return cat(tensors, dim, {}); }

Variable cat(const Variables& tensors, std::int64_t dim, const Into& into) {
  const ProfileOperation profiled("cat");
  if (std::ranges::any_of(tensors, [](const Variable& x) { return is_sparse(x); }))
    return sparse_cat(tensors, dim, into.out);
  const DType dtype = joined_dtype("cat", tensors);
  if (std::ranges::any_of(tensors, [](const Variable& x) { return x.dim() == 0; }))
    fail("cat: a 0-d Variable has no dimension to join along; use stack");
  const auto model = std::ranges::find_if_not(tensors, fits_anywhere, &Variable::shape);
  const bool all_empty = model == tensors.end();
  const int axis = all_empty ? 0 : wrap_dim("cat", dim, model->shape());
  const Shape shape = all_empty ? Shape{0} : concatenated(tensors, model->shape(), axis);

  Result result("cat", into.out, shape, dtype, tensors.front().device());
  for (const Variable& x : tensors) result.reads(x);
  const Tensor& whole = result.tensor();
  std::int64_t start = 0;
  for (const Variable& x : tensors) {
    if (x.numel() == 0) continue;
    copy_into(value_of(x).tensor, whole.narrow(axis, start, x.size(axis)));
    start += x.size(axis);
  }
  return record("cat", result.finish(), wrt_parts(tensors, axis));
}

Variable stack(const Variables& tensors, std::int64_t dim) { return stack(tensors, dim, {}); }

Variable stack(const Variables& tensors, std::int64_t dim, const Into& into) {
  const ProfileOperation profiled("stack");
  const DType dtype = joined_dtype("stack", tensors);
  Shape shape = tensors.front().shape();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].shape() != shape)
      fail("stack: Variable {} has shape {}, but the first has {}", i, tensors[i].shape(), shape);
  }
  const int axis = wrap_dim("stack", dim, shape, 1);
  with_error_context("stack", [&] { shape.insert(axis, std::ssize(tensors)); });

  Result result("stack", into.out, shape, dtype, tensors.front().device());
  for (const Variable& x : tensors) result.reads(x);
  const Tensor& whole = result.tensor();
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i)
    copy_into(value_of(tensors[i]).tensor, whole.select(axis, i));
  return record("stack", result.finish(),
                wrt_all(tensors, [axis](const Variable& g) { return unbind(g, axis); }));
}

Variables split(const Variable& x, const Sizes& sizes, std::int64_t dim) {
  const int axis = cut_dim("split", x, dim);
  std::int64_t left = x.size(axis);
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("split: sizes must not be negative, but one is {}", size);
    if (left >= 0) left -= size;
  }
  if (left != 0) {
    fail("split: the sizes add up to {} than dimension {} of shape {}", left < 0 ? "more" : "less",
         dim, x.shape());
  }
  return cut("split", x, sizes, axis);
}

Variables split(const Variable& x, std::int64_t size, std::int64_t dim) {
  const int axis = cut_dim("split", x, dim);
  const std::int64_t extent = x.size(axis);
  if (size < 0 || (size == 0 && extent > 0))
    fail("split: dimension {} of shape {} cannot be cut into pieces of {}", dim, x.shape(), size);
  return cut("split", x, extent == 0 ? Sizes{0} : even_sizes("split", extent, size), axis);
}

Variables chunk(const Variable& x, std::int64_t chunks, std::int64_t dim) {
  const int axis = cut_dim("chunk", x, dim);
  if (chunks < 1) fail("chunk: chunks must be positive, but is {}", chunks);
  const std::int64_t extent = x.size(axis);
  return cut("chunk", x,
             extent == 0 ? repeated("chunk", chunks, 0)
                         : even_sizes("chunk", extent, ceil_div(extent, chunks)),
             axis);
}

Variables tensor_split(const Variable& x, std::int64_t sections, std::int64_t dim) {
  const int axis = cut_dim("tensor_split", x, dim);
  if (sections < 1) fail("tensor_split: sections must be positive, but is {}", sections);
  const std::int64_t size = x.size(axis) / sections;
  Sizes sizes = repeated("tensor_split", sections, size);
  std::fill_n(sizes.begin(), x.size(axis) % sections, size + 1);
  return cut("tensor_split", x, sizes, axis);
}

// The indices need not ascend, so the views may overlap.
Variables tensor_split(const Variable& x, const Sizes& indices, std::int64_t dim) {
  const int axis = cut_dim("tensor_split", x, dim);
  Variables pieces;
  std::int64_t start = 0;
  for (const std::int64_t end : indices)
    pieces.push_back(slice(x, axis, std::exchange(start, end), end));
  pieces.push_back(slice(x, axis, start));
  return pieces;
}

Variables tensor_split(const Variable& x, std::initializer_list<std::int64_t> indices,
                       std::int64_t dim) {
  return tensor_split(x, Sizes(indices), dim);
}

Variables tensor_split(const Variable& x, const Variable& indices_or_sections, std::int64_t dim) {
  const Tensor& given = dense("tensor_split", indices_or_sections);
  if (given.dtype() != DType::int64 || given.dim() > 1) {
    fail("tensor_split: indices_or_sections must be int64 and 0-d or 1-D, but is {} of shape {}",
         given.dtype(), given.shape());
  }
  if (given.dim() == 0) return tensor_split(x, read_scalar(given).to<std::int64_t>(), dim);
  const Tensor on_host = on_device(given, Device::cpu());
  Sizes indices;
  for (std::int64_t i = 0; i < on_host.numel(); ++i)
    indices.push_back(read_scalar(on_host.select(0, i)).to<std::int64_t>());
  return tensor_split(x, indices, dim);
}

Variables unbind(const Variable& x, std::int64_t dim) {
  const ProfileOperation profiled("unbind");
  const int axis = cut_dim("unbind", x, dim);
  Variables slices;
  with_error_context("unbind", [&] { slices.reserve(x.size(axis)); });
  for (std::int64_t i = 0; i < x.size(axis); ++i)
    slices.emplace_back(value_of(x).tensor.select(axis, i));
  return record_pieces("unbind", x, std::move(slices),
                       [axis](const Variables& g) { return stack(g, axis); });
}

}  // namespace ember
