#pragma once

#include <cstdint>

#include "framework/ops/into.hpp"

namespace ember {

/// `exp(input)`, scaled to sum to 1 along `dim`, without overflow. Of a sparse input only
/// the stored entries take part, and the result is sparse.
[[nodiscard]] Variable softmax(const Variable& input, std::int64_t dim);
Variable softmax(const Variable& input, std::int64_t dim, const Into& into);

/// The logarithm of `softmax`, accurate even where that underflows.
[[nodiscard]] Variable log_softmax(const Variable& input, std::int64_t dim);
Variable log_softmax(const Variable& input, std::int64_t dim, const Into& into);

}  // namespace ember
