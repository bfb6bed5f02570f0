#pragma once

// What the ranks do together with tensors, within an operation that `Channel::meet` has opened.
// Every sum is taken in the order of the ranks, so all get the same bits, in every run.

#include <cstdint>
#include <span>
#include <vector>

#include "framework/autograd/value.hpp"
#include "framework/backend/map.hpp"
#include "framework/distributed/channel.hpp"

namespace ember::detail {

/// What a rank holds of a tensor whose shape and dtype the others know.
struct Holding {
  static constexpr std::int64_t nothing = -2;
  static constexpr std::int64_t dense = -1;

  std::int64_t nnz = nothing;
  std::int64_t sparse_dim = 0;

  Holding() = default;
  explicit Holding(const Value& value);

  [[nodiscard]] bool is_sparse() const { return nnz >= 0; }
};

/// The tensor that one rank is to send.
struct Offer {
  Holding holding;
  Shape shape;
  DType dtype;
};

/// Each rank's value, as `offers` describes them; undefined for a rank that offers nothing.
[[nodiscard]] std::vector<Value> gather_from_all(Channel& channel, const Value& own,
                                                 std::span<const Offer> offers, Device device);

/// Combines the ranks' contiguous tensors, element by element, into `own`.
void combine_in_place(Channel& channel, const Tensor& own, Map map);

/// The sum of the ranks' sparse tensors, as `holdings` describes them. At least one has one.
[[nodiscard]] SparseTensor sum_of_sparse(Channel& channel, const Value& own,
                                         std::span<const Holding> holdings, const Signature& like);

/// Overwrites the other ranks' tensors with those of rank 0.
void overwrite_from_first(Channel& channel, std::span<const Tensor> tensors);

}  // namespace ember::detail
