#include "framework/distributed/collectives.hpp"

#include <algorithm>

#include "framework/backend/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// Up to this size, a second round would take longer than sending everything to everyone.
constexpr std::int64_t small_bytes = 4096;

void add_parcels(std::vector<Parcel>& parcels, int peer, const Value& value) {
  if (value.is_sparse()) parcels.push_back({peer, value.pattern->indices});
  if (value.tensor.defined()) parcels.push_back({peer, value.tensor});
}

Value place_for(const Offer& offer, Device device) {
  const auto& [nnz, sparse_dim] = offer.holding;
  if (nnz == Holding::nothing) return {};
  if (nnz == Holding::dense) return Tensor::empty(offer.shape, offer.dtype, device);
  const auto pattern =
      make_ref<Pattern>(offer.shape, Tensor::empty({sparse_dim, nnz}, DType::int64, device), false);
  return SparseTensor{pattern, Tensor::empty(pattern->values_shape(), offer.dtype, device)};
}

/// `out` may be one of the terms.
void fold_into(const Tensor& out, std::span<const Tensor> terms, Map map) {
  if (terms.size() == 2) return map_into(out, map, {terms[0], terms[1]});
  const Tensor total = out.empty_like(widened(out.dtype()));
  copy_into(terms[0], total);
  for (const Tensor& term : terms.subspan(1)) map_into(total, map, {total, term});
  copy_into(total, out);
}

}  // namespace

Holding::Holding(const Value& value)
    : nnz(value.is_sparse()        ? value.pattern->nnz()
          : value.tensor.defined() ? dense
                                   : nothing),
      sparse_dim(value.is_sparse() ? value.pattern->sparse_dim() : 0) {}

std::vector<Value> gather_from_all(Channel& channel, const Value& own,
                                   std::span<const Offer> offers, Device device) {
  channel.prepare_for(device);
  const Value sent = own.tensor.defined() ? own.with(packed(own.tensor)) : own;
  std::vector<Value> values;
  Transfer transfer;
  for (int peer = 0; peer < channel.job.size; ++peer) {
    if (peer == channel.job.rank) {
      values.push_back(sent);
    } else {
      add_parcels(transfer.sends, peer, sent);
      add_parcels(transfer.receives, peer, values.emplace_back(place_for(offers[peer], device)));
    }
  }
  channel.carry_out(transfer);
  return values;
}

void combine_in_place(Channel& channel, const Tensor& own, Map map) {
  const int rank = channel.job.rank;
  const int size = channel.job.size;
  if (size == 1) return;
  channel.prepare_for(own.device());

  // Each rank combines one slice, and then hands it round.
  const Tensor flat = reshaped(own, {own.numel()});
  const bool whole = size == 2 || flat.numel() * size_of(flat.dtype()) <= small_bytes;
  const auto slice = [&](int owner) {
    const std::int64_t begin = flat.numel() * owner / size;
    return whole ? flat : flat.narrow(0, begin, flat.numel() * (owner + 1) / size - begin);
  };
  const Tensor mine = slice(rank);
  std::vector<Tensor> terms;
  Transfer scatter;
  Transfer gather;
  for (int peer = 0; peer < size; ++peer) {
    terms.push_back(peer == rank ? mine : mine.empty_like(mine.dtype()));
    if (peer == rank) continue;
    scatter.sends.push_back({peer, slice(peer)});
    scatter.receives.push_back({peer, terms.back()});
    gather.sends.push_back({peer, mine});
    gather.receives.push_back({peer, slice(peer)});
  }
  channel.carry_out(scatter);
  fold_into(mine, terms, map);
  if (!whole) channel.carry_out(gather);
}

SparseTensor sum_of_sparse(Channel& channel, const Value& own, std::span<const Holding> holdings,
                           const Signature& like) {
  // As in any sparse sum, the finest split wins, and one without entries only if all are so.
  const Holding& finest = *std::ranges::max_element(holdings, {}, [](const Holding& holding) {
    return std::pair(holding.nnz > 0, holding.is_sparse() ? holding.sparse_dim : -1);
  });
  const auto sparse_dim = static_cast<int>(finest.sparse_dim);
  std::vector<Offer> offers;
  for (const Holding& holding : holdings) offers.push_back({holding, like.shape, like.dtype});

  std::vector<SparseTensor> terms;
  Holding all;
  all.nnz = 0;
  all.sparse_dim = sparse_dim;
  for (const Value& value : gather_from_all(channel, own, offers, like.device)) {
    if (!value.is_sparse() || value.pattern->nnz() == 0) continue;
    all.nnz += terms.emplace_back(split_finer(value.sparse(), sparse_dim)).pattern->nnz();
  }
  const SparseTensor joined = place_for({all, like.shape, like.dtype}, like.device).sparse();
  std::int64_t filled = 0;
  for (const auto& [pattern, values] : terms) {
    copy_into(pattern->indices, joined.pattern->indices.narrow(1, filled, pattern->nnz()));
    copy_into(values, joined.values.narrow(0, filled, pattern->nnz()));
    filled += pattern->nnz();
  }
  return coalesced(joined);
}

void overwrite_from_first(Channel& channel, std::span<const Tensor> tensors) {
  const bool is_first = channel.job.rank == 0;
  Transfer transfer;
  for (const Tensor& tensor : tensors) {
    channel.prepare_for(tensor.device());
    const Tensor contiguous = packed(tensor);
    if (!is_first) transfer.receives.push_back({0, contiguous});
    for (int peer = 1; is_first && peer < channel.job.size; ++peer)
      transfer.sends.push_back({peer, contiguous});
  }
  channel.carry_out(transfer);
  for (std::size_t i = 0; !is_first && i < tensors.size(); ++i) {
    if (!tensors[i].is_contiguous()) copy_into(transfer.receives[i].tensor, tensors[i]);
    tensors[i].storage().bump_version();
  }
}

}  // namespace ember::detail
