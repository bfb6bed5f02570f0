#include "framework/ops/sort.hpp"

#include <optional>

#include "framework/autograd/record.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/reduce/indexed_result.hpp"

namespace ember {
namespace {

using namespace detail;

/// The first `count` elements in order, or all.
ValuesAndIndices first_in_order(const char* name, const Variable& input, std::int64_t dim,
                                std::optional<std::int64_t> count, const SortOptions& options) {
  const ProfileOperation profiled(name);
  const Tensor& x = dense(name, input);
  const int axis = wrap_dim(name, dim, x.shape());
  Shape shape = x.shape();
  const std::int64_t length = shape.empty() ? 1 : shape[axis];
  if (count && (*count < 0 || *count > length)) {
    fail("{}: k is {}, but dimension {} of shape {} has {} elements", name, *count, dim, shape,
         length);
  }
  if (count && !shape.empty()) shape[axis] = *count;

  const auto lines = [axis](const Tensor& tensor) {
    return tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor.transpose(axis, tensor.dim() - 1);
  };
  IndexedResult result(name, options.out, shape, input);
  backend_for(x).sort(lines(x), options.descending, 0, lines(result.values.tensor()),
                      lines(result.indices.tensor()));
  const Variable values = result.values.finish();
  const Variable indices = result.indices.finish();
  return {record(name, values, wrt(input, scatter_gradient, indices, axis, x.shape())), indices};
}

}  // namespace

ValuesAndIndices sort(const Variable& input, std::int64_t dim, const SortOptions& options) {
  return first_in_order("sort", input, dim, {}, options);
}

Variable argsort(const Variable& input, std::int64_t dim, const ArgsortOptions& options) {
  return first_in_order("argsort", Variable(dense("argsort", input)), dim, {},
                        {options.descending, {{}, options.out}})
      .indices;
}

ValuesAndIndices topk(const Variable& input, std::int64_t k, std::int64_t dim,
                      const TopkOptions& options) {
  return first_in_order("topk", input, dim, k, {options.largest, options.out});
}

}  // namespace ember
