#pragma once

#include <vector>

#include "framework/core/tensor.hpp"

namespace ember::detail {

/// A contiguous tensor on its way to a rank, or the place for one from it.
struct Parcel {
  int peer;
  Tensor tensor;

  [[nodiscard]] std::int64_t bytes() const { return tensor.numel() * size_of(tensor.dtype()); }
};

/// What one rank sends and receives in one round. Between two ranks, parcels keep their order.
struct Transfer {
  std::vector<Parcel> sends = {};
  std::vector<Parcel> receives = {};
};

}  // namespace ember::detail
