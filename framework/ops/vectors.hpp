#pragma once

// Products and directions of vectors.

#include <cstdint>

#include "framework/ops/into.hpp"

namespace ember {

/// The options of `normalize`.
struct NormalizeOptions {
  double p = 2;  ///< the order of the norm
  std::int64_t dim = 1;
  double eps = 1e-12;
  Variable out = {};
};

/// The options of `cosine_similarity`.
struct CosineSimilarityOptions {
  std::int64_t dim = 1;
  double eps = 1e-8;
};

/// `a[i] * b[j]` at `[i][j]`, for two 1-D Variables.
Variable outer(const Variable& a, const Variable& b, const Into& into = {});

/// Divides the float vectors along `dim` by their norm, or by `eps` if that is greater.
Variable normalize(const Variable& input, const NormalizeOptions& options = {});

/// The cosine between the vectors along `dim`, after broadcasting. No norm counts as below `eps`.
[[nodiscard]] Variable cosine_similarity(const Variable& a, const Variable& b,
                                         const CosineSimilarityOptions& options = {});

}  // namespace ember
