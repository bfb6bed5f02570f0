// Each owner of a table gets every rank's bags, and pools the ids among them that it holds. Where a
// table has several owners, the rank that asked combines their parts.

#include "framework/distributed/sharding/lookup.hpp"

#include <algorithm>
#include <limits>

#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/distributed/group/collectives.hpp"
#include "framework/distributed/sharding/placement.hpp"
#include "framework/distributed/sharding/route.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

/// What a rank tells the others of its call, for one table.
struct Request {
  std::int64_t bags;
  std::int64_t ids;
  std::int64_t traits;  ///< what the ranks must agree on
};

Request request_for(const BagLookup& lookup) {
  const auto is_recorded = [](const Variable& x) {
    return is_grad_enabled() && x.defined() && x.requires_grad();
  };
  std::int64_t traits = static_cast<std::int64_t>(lookup.weight.dtype());
  for (const bool trait : {lookup.table.device.is_cpu(), is_recorded(lookup.weight),
                           lookup.scales().defined(), is_recorded(lookup.scales())})
    traits = 2 * traits + (trait ? 1 : 0);
  return {lookup.bags(), lookup.ids.numel(), traits};
}

Layout run_at(std::int64_t start, const Shape& shape) {
  Layout run = Layout::contiguous(shape);
  run.offset = start;
  return run;
}

/// One table, as this rank sees a lookup.
struct SpreadTable {
  const BagLookup& asked;
  const Shard& shard;
  std::vector<int> owners = owners_of(shard.bounds);
  /// Where each rank's bags and ids start among those that this rank serves, and then their
  /// numbers.
  std::vector<std::int64_t> bag_bounds = {0};
  std::vector<std::int64_t> id_bounds = {0};
  Tensor winners = {};  ///< of a split maximum: [owners, bags, width]

  [[nodiscard]] bool is_split() const { return owners.size() > 1; }
  [[nodiscard]] bool is_served() const { return std::ranges::count(owners, shard.rank) > 0; }
  [[nodiscard]] std::int64_t bags_of(int rank) const {
    return bag_bounds[rank + 1] - bag_bounds[rank];
  }
  [[nodiscard]] std::int64_t ids_of(int rank) const {
    return id_bounds[rank + 1] - id_bounds[rank];
  }

  /// Renumbers ids as this rank's rows. Those of other ranks become padding, which names no row.
  void localize(BagLookup& served) const {
    const std::int64_t none = shard.own_rows();
    const Variable rows = served.ids - shard.first_row();
    served.ids = where(logical_and(rows >= 0, rows < none), rows, none);
    renormalise(served.operation, served.weight, served.ids, served.options.max_norm,
                served.options.norm_type, none);
    if (asked.table.padding != skip_nothing)
      served.ids = where(rows == asked.table.padding - shard.first_row(), none, served.ids);
    served.table.padding = none;
    if (served.options.mode == BagMode::mean) served.options.mode = BagMode::sum;
    served.keeps_winners = true;
  }

  /// From the owners' `parts` [bags, owners, width].
  [[nodiscard]] Variable combined(const Variable& parts) const {
    if (asked.options.mode == BagMode::max) {
      // The owners have the same list of ids, so of equal values the lowest entry is the first.
      const Variable entries(winners.transpose(0, 1));
      const Variable values =
          where(entries >= 0, parts.detach(), -std::numeric_limits<double>::infinity());
      const Variable is_best = logical_and(
          entries >= 0, logical_or(values == amax(values, 1, {.keepdim = true}), isnan(values)));
      return squeeze(gather(parts, 1, unsqueeze(argmin(where(is_best, entries, INT64_MAX), 1), 1)),
                     1);
    }
    const Variable total = sum(wide(parts), 1);
    if (asked.options.mode == BagMode::sum) return total.to(parts.dtype());
    const Tensor counted = value_of((asked.ids != asked.table.padding).to(total.dtype())).tensor;
    const Tensor counts = Tensor::empty({asked.bags(), 1}, total.dtype(), total.device());
    backend_for(counts).gather_reduce(
        {.offsets = value_of(asked.offsets).tensor, .slots = counted.numel()}, counted.unsqueeze(1),
        counts);
    return (total / maximum(Variable(counts), 1)).to(parts.dtype());
  }
};

class ShardedLookup {
 public:
  ShardedLookup(const std::weak_ptr<Channel>& channel, const std::string& operation,
                std::span<const BagLookup> asked)
      : route_{operation, channel}, channel_(open_channel(channel)), ranks_(channel_->job.size) {
    std::vector<Request> own;
    for (const BagLookup& lookup : asked) {
      own.push_back(request_for(lookup));
      tables_.push_back({lookup, *value_of(lookup.weight).tensor.shard()});
    }
    for (const std::string& payload : channel_->rendezvous(operation, to_payload<Request>(own))) {
      const std::vector<Request> theirs = from_payload<Request>(payload);
      for (std::size_t i = 0; i < tables_.size(); ++i) {
        if (theirs.at(i).traits != own[i].traits) {
          fail(
              "{}: the ranks differ in its dtype, its kind of device, its per_sample_weights, or "
              "in what needs a gradient",
              asked[i].operation);
        }
        SpreadTable& table = tables_[i];
        table.bag_bounds.push_back(table.bag_bounds.back() +
                                   (table.is_served() ? theirs[i].bags : 0));
        table.id_bounds.push_back(table.id_bounds.back() + (table.is_served() ? theirs[i].ids : 0));
      }
    }
    route_.operation += fmt::format(" (call #{})", channel_->next_serial());
    channel_->prepare_for(asked[0].table.device);
  }

  Variable run() {
    send_ids();
    send_scales();
    Variable pooled;
    on_all_ranks(*channel_, route_.operation, [&] { pooled = pool(); });
    Variable parts = return_rows(pooled);
    if (std::ranges::none_of(tables_, &SpreadTable::is_split)) return parts;
    return_winners();
    Variables columns;
    for (std::int64_t column = 0; const SpreadTable& table : tables_) {
      const Shape shape{parts.size(0), table.owners.size(), table.asked.table.width};
      const Variable own = narrow(parts, 1, column, shape[1] * shape[2]);
      columns.push_back(table.is_split() ? table.combined(reshape(own, shape)) : own);
      column += own.size(1);
    }
    return cat(columns, 1);
  }

 private:
  /// A table that this rank does not serve is looked up too, with no bags, so that its weight gets
  /// a gradient and optimizers have the same state on all ranks.
  void send_ids() {
    Transfer transfer;
    for (const SpreadTable& table : tables_) {
      const Tensor ids =
          Tensor::empty({table.id_bounds.back()}, DType::int64, table.asked.table.device);
      const Tensor offsets = Tensor::empty({table.bag_bounds.back()}, DType::int64, ids.device());
      for (const int owner : table.owners) {
        transfer.sends.push_back({owner, value_of(table.asked.ids).tensor});
        transfer.sends.push_back({owner, value_of(table.asked.offsets).tensor});
      }
      for (int rank = 0; table.is_served() && rank < ranks_; ++rank) {
        transfer.receives.push_back(
            {rank, ids.narrow(0, table.id_bounds[rank], table.ids_of(rank))});
        transfer.receives.push_back(
            {rank, offsets.narrow(0, table.bag_bounds[rank], table.bags_of(rank))});
      }
      BagLookup& served = served_.emplace_back(table.asked);
      served.ids = Variable(ids);
      served.offsets = Variable(offsets);
      served.table.rows = table.shard.own_rows();
    }
    all_to_all(*channel_, transfer);
  }

  void send_scales() {
    // The pooled rows' gradients are divided among the ranks. These go back into the dense part,
    // where `DataParallel` does so again.
    Route route = route_;
    route.operation += ", for its per_sample_weights";
    route.gradient_scale = ranks_;
    Variables sent;
    std::int64_t sent_count = 0;
    std::int64_t received = 0;
    for (const SpreadTable& table : tables_) {
      const Variable& scales = table.asked.scales();
      if (!scales.defined()) continue;
      for (const int owner : table.owners) {
        route.sends.push_back({owner, run_at(sent_count, scales.shape())});
        sent_count += sent.emplace_back(scales).numel();
      }
      for (int rank = 0; rank < ranks_; ++rank)
        route.receives.push_back(
            {rank, run_at(received + table.id_bounds[rank], {table.ids_of(rank)})});
      received += table.id_bounds.back();
    }
    if (sent.empty()) return;
    route.result = {received};
    const Variable arrived = routed(cat(sent), route);
    for (std::int64_t start = 0; BagLookup & served : served_) {
      if (!served.scales().defined()) continue;
      served.options.per_sample_weights =
          narrow(served.scales().requires_grad() ? arrived : arrived.detach(), 0, start,
                 served.ids.numel());
      start += served.ids.numel();
    }
  }

  Variable pool() {
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      const SpreadTable& table = tables_[i];
      BagLookup& served = served_[i];
      for (int rank = 1; rank < ranks_ && table.is_served(); ++rank) {
        const Tensor offsets =
            value_of(served.offsets).tensor.narrow(0, table.bag_bounds[rank], table.bags_of(rank));
        map_into(offsets, Map::add, {offsets, table.id_bounds[rank]});
      }
      if (table.is_split() || !table.is_served()) {
        table.localize(served);
      } else {
        renormalise(served.operation, served.weight, served.ids, served.options.max_norm,
                    served.options.norm_type);
      }
    }
    return pool_bags("embedding_bags", served_, Pooled::table_by_table);
  }

  /// [bags, the width of each table for each of its owners].
  [[nodiscard]] Variable return_rows(const Variable& pooled) const {
    Route route = route_;
    route.gradient_scale = 1.0 / ranks_;
    route.result = {tables_[0].asked.bags(), 0};
    for (const SpreadTable& table : tables_)
      route.result[1] += std::ssize(table.owners) * table.asked.table.width;
    std::int64_t start = 0;
    std::int64_t column = 0;
    for (const SpreadTable& table : tables_) {
      const std::int64_t width = table.asked.table.width;
      for (int rank = 0; rank < ranks_; ++rank)
        route.sends.push_back(
            {rank, run_at(start + table.bag_bounds[rank] * width, {table.bags_of(rank), width})});
      start += table.bag_bounds.back() * width;
      for (const int owner : table.owners) {
        route.receives.push_back({owner, Layout::contiguous(route.result).slice(1, column, width)});
        column += width;
      }
    }
    return routed(pooled, route);
  }

  void return_winners() {
    Transfer transfer;
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      SpreadTable& table = tables_[i];
      if (!table.is_split() || table.asked.options.mode != BagMode::max) continue;
      const Tensor& found = value_of(served_[i].winners).tensor;
      table.winners = Tensor::empty({table.owners.size(), table.asked.bags(), found.size(1)},
                                    DType::int64, found.device());
      for (int rank = 0; table.is_served() && rank < ranks_; ++rank)
        transfer.sends.push_back(
            {rank, found.narrow(0, table.bag_bounds[rank], table.bags_of(rank))});
      for (std::int64_t part = 0; const int owner : table.owners)
        transfer.receives.push_back({owner, table.winners.select(0, part++)});
    }
    all_to_all(*channel_, transfer);
  }

  Route route_;  ///< without blocks
  std::shared_ptr<Channel> channel_;
  int ranks_;
  std::vector<SpreadTable> tables_;
  std::vector<BagLookup> served_;
};

}  // namespace

Variable look_up_shards(const std::weak_ptr<Channel>& channel, const std::string& operation,
                        std::span<const BagLookup> asked) {
  return ShardedLookup(channel, operation, asked).run();
}

}  // namespace ember::detail
