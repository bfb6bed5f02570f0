#pragma once

#include <cstdint>

#include "framework/core/dtype.hpp"

namespace ember::detail {

/// What the host knows of some integers on a GPU, so that it can check indices without waiting.
struct KnownValues {
  DType dtype = DType::int64;
  /// Bounds of all but the outliers. They cross where there are no others.
  std::int64_t min = 0;
  std::int64_t max = 0;
  /// A negative value that may occur as well, such as an `ignore_index`, or else 0.
  std::int64_t outlier = 0;
  /// None is below the one before it. Then `min` is the first and `max` the last, with no outlier.
  bool ascending = false;
};

}  // namespace ember::detail
