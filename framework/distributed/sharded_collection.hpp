#pragma once

#include <memory>
#include <vector>

#include "framework/distributed/process_group.hpp"
#include "framework/nn/embedding_collection.hpp"

namespace ember::distributed {

/// A collection whose tables are spread over the ranks: whole, or by rows where one is too large
/// for a rank's share. Each rank looks up its own batch, and all ranks must make each call and each
/// backward together. A table's gradient is the mean over the ranks, as under `DataParallel`, which
/// leaves these tables alone.
///
/// On each rank, a table's weight holds that rank's rows, which may be none. `clip_grad_norm` and
/// this namespace's checkpoints treat it as the whole table.
class ShardedEmbeddingBagCollection : public nn::EmbeddingBagCollection {
 public:
  /// The weights are those that rank 0 would draw for an unsharded collection.
  ShardedEmbeddingBagCollection(const std::vector<nn::EmbeddingBagConfig>& tables,
                                ProcessGroup& group);

  /// Rank r holds the rows of that table from element r up to element r + 1.
  [[nodiscard]] std::vector<std::int64_t> row_bounds(const std::string& name) const;

 private:
  [[nodiscard]] Variable look_up(const Variables& ids, const Variables& offsets,
                                 const Variables& per_sample_weights) const override;

  struct Construction;
  ShardedEmbeddingBagCollection(const std::vector<nn::EmbeddingBagConfig>& tables,
                                const Construction& construction);

  std::weak_ptr<detail::Channel> channel_;
  std::vector<detail::Ref<detail::Shard>> shards_;  ///< of each table; empty in a group of one
  std::string operation_;                           ///< tells its lookups from those of others
};

}  // namespace ember::distributed
