#pragma once

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {

/// The Results of an operation that picks some elements of `input` and says where they were.
struct IndexedResult {
  IndexedResult(const char* operation, const ValuesAndIndices& out, const Shape& shape,
                const Variable& input)
      : values(operation, out.values, shape, input.dtype(), input.device()),
        indices(operation, out.indices, shape, DType::int64, input.device()) {
    if (out.values.defined() && out.indices.defined() && shape.numel() > 0 &&
        value_of(out.values).tensor.is_same_view(value_of(out.indices).tensor)) {
      fail("{}: out.values and out.indices are the same elements", operation);
    }
    if (out.indices.defined() && out.indices.dtype() != DType::int64)
      fail("{}: the out for indices must be int64, but is {}", operation, out.indices.dtype());
    values.reads(input);
    indices.reads(input);
    indices.reads(out.values);
  }

  Result values;
  Result indices;
};

/// The gradient of an input of `shape`, whose elements at `indices` along `dim` were picked.
[[nodiscard]] inline Variable scatter_gradient(const Variable& g, const Variable& indices, int dim,
                                               const Shape& shape) {
  return scatter_add(Variable(filled({}, 0, g.dtype(), g.device()).expand(shape)), dim, indices, g);
}

}  // namespace ember::detail
