#include "framework/distributed/training/averaging.hpp"

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

// Each rank divides before the sum is taken, which keeps float16 from overflowing.

/// They have one dtype and one device, and end as views of one tensor.
void average_dense(Channel& channel, std::span<Gradient* const> gradients) {
  std::int64_t size = 0;
  for (const Gradient* gradient : gradients) size += gradient->parameter.shape.numel();
  const Signature& first = gradients.front()->parameter;
  const Tensor flat = Tensor::empty({size}, first.dtype, first.device);
  std::int64_t filled = 0;
  for (Gradient* gradient : gradients) {
    auto& [parameter, value] = *gradient;
    const Tensor place = reshaped(flat.narrow(0, filled, parameter.shape.numel()), parameter.shape);
    filled += place.numel();
    if (value.tensor.defined()) {
      const Tensor dense = value.is_sparse() ? densified(value.sparse()) : value.tensor;
      map_into(place, Map::div, {dense, channel.job.size});
    } else {
      fill(place, 0);
    }
    value = place;
  }
  if (!channel.start_sum(flat)) all_reduce_in_place(channel, flat, Map::add);
}

void average_sparse(Channel& channel, Gradient& gradient, std::span<const Sparsity> sparsities) {
  Value share = gradient.value;
  if (share.is_sparse()) {
    share.tensor = share.tensor.empty_like(share.tensor.dtype());
    map_into(share.tensor, Map::div, {gradient.value.tensor, channel.job.size});
  }
  gradient.value = all_reduce_sparse(channel, share, sparsities, gradient.parameter);
}

}  // namespace

void average(Channel& channel, const std::string& operation, std::vector<Gradient>& gradients) {
  std::vector<Sparsity> own;
  for (auto& [parameter, value] : gradients) {
    if (value.is_sparse()) value = coalesced(value.sparse());
    own.emplace_back(value);
  }
  std::vector<std::vector<Sparsity>> sparsities(gradients.size());  // of each gradient, by rank
  for (const std::string& payload : channel.rendezvous(operation, to_payload<Sparsity>(own))) {
    const std::vector<Sparsity> theirs = from_payload<Sparsity>(payload);
    for (std::size_t i = 0; i < gradients.size(); ++i) sparsities[i].push_back(theirs.at(i));
  }

  std::vector<Gradient*> dense;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (std::ranges::count(sparsities[i], Sparsity::dense, &Sparsity::nnz) > 0) {
      dense.push_back(&gradients[i]);
    } else if (std::ranges::any_of(sparsities[i], &Sparsity::is_sparse)) {
      average_sparse(channel, gradients[i], sparsities[i]);
    }
  }
  for (auto begin = dense.begin(); begin != dense.end();) {
    const Signature& first = (*begin)->parameter;
    const auto end = std::find_if(begin, dense.end(), [&](const Gradient* other) {
      return other->parameter.dtype != first.dtype || other->parameter.device != first.device;
    });
    average_dense(channel, {std::exchange(begin, end), end});
  }
}

}  // namespace ember::detail
