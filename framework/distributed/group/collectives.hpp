#pragma once

// The collectives, within an operation that `Channel::rendezvous` has opened. Every sum is taken in
// the order of the ranks, so all get the same bits, in every run.

#include <cstdint>
#include <span>
#include <vector>

#include "framework/autograd/variable/value.hpp"
#include "framework/backend/plans/map.hpp"
#include "framework/distributed/transport/channel.hpp"

namespace ember::detail {

/// Whether a rank's tensor is absent, dense or sparse, for a tensor whose shape and dtype the
/// others know.
struct Sparsity {
  static constexpr std::int64_t nothing = -2;
  static constexpr std::int64_t dense = -1;

  std::int64_t nnz = nothing;
  std::int64_t sparse_dim = 0;

  Sparsity() = default;
  explicit Sparsity(const Value& value);

  [[nodiscard]] bool is_sparse() const { return nnz >= 0; }
};

/// Describes the tensor that one rank is to send.
struct TensorInfo {
  Sparsity sparsity;
  Shape shape;
  DType dtype;
};

/// Each rank's value, as `infos` describes them; undefined for a rank that sends nothing.
[[nodiscard]] std::vector<Value> all_gather_values(Channel& channel, const Value& own,
                                                   std::span<const TensorInfo> infos,
                                                   Device device);

/// Combines the ranks' contiguous tensors, element by element, into `own`.
void all_reduce_in_place(Channel& channel, const Tensor& own, Map map);

/// The sum of the ranks' sparse tensors, as `sparsities` describes them. At least one has one.
[[nodiscard]] SparseTensor all_reduce_sparse(Channel& channel, const Value& own,
                                             std::span<const Sparsity> sparsities,
                                             const Signature& like);

/// Moves each message that a rank sends to a peer into the next one that the peer receives from it.
/// The tensors may have any strides, and a rank may be its own peer. Floats are multiplied by
/// `scale`.
void all_to_all(Channel& channel, const Transfer& transfer, double scale = 1);

/// Opens and ends an operation. If `work` throws on any rank, all throw.
void on_all_ranks(Channel& channel, const std::string& operation, FunctionRef<void()> work);

/// Overwrites the other ranks' tensors with those of rank 0.
void broadcast_from_root(Channel& channel, std::span<const Tensor> tensors);

}  // namespace ember::detail
