#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/rearrange.hpp"

namespace ember {
namespace {

Variable triangle_indices(const char* operation, bool lower, std::int64_t rows,
                          std::int64_t columns, std::int64_t offset, const TensorOptions& options) {
  const ProfileOperation profiled(operation);
  if (std::min(rows, columns) < 0 || std::max(rows, columns) > INT32_MAX)
    fail("{}: row and col must be from 0 to {}, but are {} and {}", operation, INT32_MAX, rows,
         columns);
  const DType dtype = options.dtype.value_or(DType::int64);
  if (dtype != DType::int64 && dtype != DType::int32)
    fail("{}: the dtype must be int64 or int32, but is {}", operation, dtype);
  if (options.requires_grad) fail("{}: integers cannot require a gradient", operation);

  // A row's columns end at its edge in the lower triangle, and at `columns` in the upper one.
  const TensorOptions there{.device = options.device};
  const std::int64_t shift = std::clamp(offset, -rows, columns) + (lower ? 1 : 0);
  const Variable edges = clamp(arange(rows, there) + shift, 0, columns);
  const Variable counts = lower ? edges : columns - edges;
  const Variable ends = cumsum(counts, 0);
  const Variable row = repeat_interleave(counts);
  const Variable skipped = lower ? ends - edges : ends - columns;
  return stack({row, arange(row.numel(), there) - index_select(skipped, 0, row)}).to(dtype);
}

}  // namespace

Variable tril_indices(std::int64_t row, std::int64_t col, std::int64_t offset,
                      const TensorOptions& options) {
  return triangle_indices("tril_indices", true, row, col, offset, options);
}

Variable triu_indices(std::int64_t row, std::int64_t col, std::int64_t offset,
                      const TensorOptions& options) {
  return triangle_indices("triu_indices", false, row, col, offset, options);
}

}  // namespace ember
