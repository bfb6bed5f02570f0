#include "framework/distributed/group/collectives.hpp"

#include <algorithm>
#include <exception>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// Up to this size, a second round would take longer than sending everything to everyone.
constexpr std::int64_t small_bytes = 4096;

void add_messages(std::vector<Message>& messages, int peer, const Value& value) {
  if (value.is_sparse()) messages.push_back({peer, value.pattern->indices});
  if (value.tensor.defined()) messages.push_back({peer, value.tensor});
}

Value receive_buffer(const TensorInfo& info, Device device) {
  const auto& [nnz, sparse_dim] = info.sparsity;
  if (nnz == Sparsity::nothing) return {};
  if (nnz == Sparsity::dense) return Tensor::empty(info.shape, info.dtype, device);
  const auto pattern =
      make_ref<Pattern>(info.shape, Tensor::empty({sparse_dim, nnz}, DType::int64, device), false);
  return SparseTensor{pattern, Tensor::empty(pattern->values_shape(), info.dtype, device)};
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

Sparsity::Sparsity(const Value& value)
    : nnz(value.is_sparse()        ? value.pattern->nnz()
          : value.tensor.defined() ? dense
                                   : nothing),
      sparse_dim(value.is_sparse() ? value.pattern->sparse_dim() : 0) {}

std::vector<Value> all_gather_values(Channel& channel, const Value& own,
                                     std::span<const TensorInfo> infos, Device device) {
  channel.prepare_for(device);
  const Value sent = own.tensor.defined() ? own.with(contiguous(own.tensor)) : own;
  std::vector<Value> values;
  Transfer transfer;
  for (int peer = 0; peer < channel.job.size; ++peer) {
    if (peer == channel.job.rank) {
      values.push_back(sent);
    } else {
      add_messages(transfer.sends, peer, sent);
      add_messages(transfer.receives, peer,
                   values.emplace_back(receive_buffer(infos[peer], device)));
    }
  }
  channel.send_and_receive(transfer);
  return values;
}

void all_reduce_in_place(Channel& channel, const Tensor& own, Map map) {
  const int rank = channel.job.rank;
  const int size = channel.job.size;
  if (size == 1) return;
  channel.prepare_for(own.device());

  // A reduce-scatter, then an all-gather.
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
  channel.send_and_receive(scatter);
  fold_into(mine, terms, map);
  if (!whole) channel.send_and_receive(gather);
}

SparseTensor all_reduce_sparse(Channel& channel, const Value& own,
                               std::span<const Sparsity> sparsities, const Signature& like) {
  // As in any sparse sum, the finest split wins, and one without entries only if all are so.
  const Sparsity& finest = *std::ranges::max_element(sparsities, {}, [](const Sparsity& sparsity) {
    return std::pair(sparsity.nnz > 0, sparsity.is_sparse() ? sparsity.sparse_dim : -1);
  });
  const auto sparse_dim = static_cast<int>(finest.sparse_dim);
  std::vector<TensorInfo> infos;
  for (const Sparsity& sparsity : sparsities) infos.push_back({sparsity, like.shape, like.dtype});

  std::vector<SparseTensor> terms;
  Sparsity all;
  all.nnz = 0;
  all.sparse_dim = sparse_dim;
  for (const Value& value : all_gather_values(channel, own, infos, like.device)) {
    if (!value.is_sparse() || value.pattern->nnz() == 0) continue;
    all.nnz += terms.emplace_back(split_finer(value.sparse(), sparse_dim)).pattern->nnz();
  }
  const SparseTensor joined = receive_buffer({all, like.shape, like.dtype}, like.device).sparse();
  std::int64_t filled = 0;
  for (const auto& [pattern, values] : terms) {
    copy_into(pattern->indices, joined.pattern->indices.narrow(1, filled, pattern->nnz()));
    copy_into(values, joined.values.narrow(0, filled, pattern->nnz()));
    filled += pattern->nnz();
  }
  return coalesced(joined);
}

void all_to_all(Channel& channel, const Transfer& transfer, double scale) {
  const int rank = channel.job.rank;
  const auto move = [scale](const Tensor& from, const Tensor& to) {
    if (scale == 1) return copy_into(from, to);
    map_into(to, Map::mul, {from, scale});
  };
  Transfer remote;
  std::vector<Tensor> to_itself;
  for (const auto& [peer, tensor] : transfer.sends) {
    if (peer == rank) {
      to_itself.push_back(tensor);
    } else if (tensor.is_contiguous() && scale == 1) {
      remote.sends.push_back({peer, tensor});
    } else {
      move(tensor,
           remote.sends.emplace_back(Message{peer, tensor.empty_like(tensor.dtype())}).tensor);
    }
  }
  std::vector<std::pair<Tensor, Tensor>> staged;
  for (auto own = to_itself.begin(); const auto& [peer, place] : transfer.receives) {
    if (peer == rank) {
      move(*own++, place);
    } else {
      remote.receives.push_back(
          {peer, place.is_contiguous()
                     ? place
                     : staged.emplace_back(place.empty_like(place.dtype()), place).first});
    }
  }
  channel.send_and_receive(remote);
  for (const auto& [arrival, place] : staged) copy_into(arrival, place);
}

void on_all_ranks(Channel& channel, const std::string& operation, FunctionRef<void()> work) {
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = *error.what() == '\0' ? "it failed" : error.what();
  }
  const std::vector<std::string> failures = channel.rendezvous(operation, failure);
  if (!failure.empty()) throw Error(failure);
  for (int peer = 0; peer < channel.job.size; ++peer) {
    if (!failures[peer].empty()) fail("on rank {}: {}", peer, failures[peer]);
  }
}

void broadcast_from_root(Channel& channel, std::span<const Tensor> tensors) {
  const bool is_first = channel.job.rank == 0;
  Transfer transfer;
  for (const Tensor& tensor : tensors) {
    channel.prepare_for(tensor.device());
    const Tensor buffer = contiguous(tensor);
    if (!is_first) transfer.receives.push_back({0, buffer});
    for (int peer = 1; is_first && peer < channel.job.size; ++peer)
      transfer.sends.push_back({peer, buffer});
  }
  channel.queue_transfer(transfer);
  for (std::size_t i = 0; !is_first && i < tensors.size(); ++i) {
    if (!tensors[i].is_contiguous()) copy_into(transfer.receives[i].tensor, tensors[i]);
    tensors[i].storage().bump_version();
  }
}

}  // namespace ember::detail
