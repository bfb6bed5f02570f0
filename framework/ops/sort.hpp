#pragma once

// Sorting along one dimension. Equal elements keep their order, and NaN is the greatest.

#include <cstdint>

#include "framework/ops/reduce.hpp"

namespace ember {

/// The options of `sort`.
struct SortOptions {
  bool descending = false;
  ValuesAndIndices out = {};
};

/// The options of `argsort`.
struct ArgsortOptions {
  bool descending = false;
  Variable out = {};
};

/// The options of `topk`.
struct TopkOptions {
  bool largest = true;  ///< if false, the least elements
  ValuesAndIndices out = {};
};

/// The elements in order, and where each came from.
ValuesAndIndices sort(const Variable& input, std::int64_t dim = -1,
                      const SortOptions& options = {});

/// The indices of `sort`.
Variable argsort(const Variable& input, std::int64_t dim = -1, const ArgsortOptions& options = {});

/// The `k` greatest elements, the greatest first, and where each came from.
ValuesAndIndices topk(const Variable& input, std::int64_t k, std::int64_t dim = -1,
                      const TopkOptions& options = {});

}  // namespace ember
