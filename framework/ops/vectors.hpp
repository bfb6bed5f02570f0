#pragma once

// Products, directions and distances of vectors.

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

/// When `cdist` gets Euclidean distances from a matrix product. That is much faster, but a distance
/// far below the vectors' lengths loses digits.
enum class CdistMode : std::uint8_t {
  use_mm_for_euclid_dist_if_necessary,  ///< if either side has more than 25 vectors
  use_mm_for_euclid_dist,
  donot_use_mm_for_euclid_dist,
};

/// The options of `cdist`.
struct CdistOptions {
  double p = 2;  ///< the order of the norm, from 0 to infinity
  CdistMode compute_mode = CdistMode::use_mm_for_euclid_dist_if_necessary;
};

/// `a[i] * b[j]` at `[i][j]`, for two 1-D Variables.
Variable outer(const Variable& a, const Variable& b, const Into& into = {});

/// Divides the float vectors along `dim` by their norm, or by `eps` if that is greater.
Variable normalize(const Variable& input, const NormalizeOptions& options = {});

/// The cosine between the vectors along `dim`, after broadcasting. No norm counts as below `eps`.
[[nodiscard]] Variable cosine_similarity(const Variable& a, const Variable& b,
                                         const CosineSimilarityOptions& options = {});

/// The distance from each row of `a` [..., m, k] to each row of `b` [..., n, k], as [..., m, n].
/// The batches broadcast. A distance of 0 has a gradient of 0.
[[nodiscard]] Variable cdist(const Variable& a, const Variable& b,
                             const CdistOptions& options = {});

}  // namespace ember
