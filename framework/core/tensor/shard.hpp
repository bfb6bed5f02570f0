#pragma once

#include <cstdint>
#include <vector>

#include "framework/core/memory/ref.hpp"

namespace ember::detail {

/// Marks a storage as one rank's rows of a tensor that is spread over the ranks.
struct Shard : RefCounted {
  virtual ~Shard() = default;
  static void destroy(Shard* shard) { delete shard; }

  [[nodiscard]] std::int64_t first_row() const { return bounds[rank]; }
  [[nodiscard]] std::int64_t own_rows() const { return bounds[rank + 1] - bounds[rank]; }
  [[nodiscard]] std::int64_t all_rows() const { return bounds.back(); }

  /// Each rank's number. All ranks call it, naming the same operation.
  [[nodiscard]] virtual std::vector<double> all_gather(const char* operation, double own) const = 0;

  /// Rank r holds the rows from `bounds[r]` up to `bounds[r + 1]`. Inner bounds are multiples of 4
  /// or the end, so that a shard starts on a block of random numbers.
  std::vector<std::int64_t> bounds;
  int rank = 0;
};

}  // namespace ember::detail
