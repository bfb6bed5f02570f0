#include "framework/distributed/sharded_collection.hpp"

#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/distributed/group/collectives.hpp"
#include "framework/distributed/sharding/lookup.hpp"
#include "framework/distributed/sharding/placement.hpp"
#include "framework/distributed/sharding/route.hpp"
#include "framework/ops/creation.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

constexpr const char* sharded_name = "ShardedEmbeddingBagCollection";

struct GroupShard final : Shard {
  [[nodiscard]] std::vector<double> all_gather(const char* operation, double own) const override {
    std::vector<double> numbers;
    for (const std::string& payload :
         open_channel(channel)->rendezvous(operation, to_payload<double>({&own, 1})))
      numbers.push_back(from_payload<double>(payload).at(0));
    return numbers;
  }

  std::weak_ptr<Channel> channel;
};

/// A line for each table.
std::string description_of(const std::vector<nn::EmbeddingBagConfig>& tables) {
  std::string lines;
  for (const auto& [name, rows, width, options] : tables) {
    lines += fmt::format("{} {} {} {} {} {} {} {} {} {}\n", name, rows, width,
                         to_string(options.dtype), static_cast<int>(options.mode),
                         options.padding_idx.value_or(rows), options.max_norm.value_or(-1),
                         options.norm_type, options.scale_grad_by_freq, options.device.is_cpu());
  }
  return lines;
}

void check_same_tables(Channel& channel, const std::vector<nn::EmbeddingBagConfig>& tables) {
  const std::string own = description_of(tables);
  const std::vector<std::string> all = channel.rendezvous(sharded_name, own);
  for (int rank = 0; rank < channel.job.size; ++rank) {
    if (all[rank] == own) continue;
    const auto table = std::count(own.begin(), std::ranges::mismatch(own, all[rank]).in1, '\n');
    fail(
        "{}: rank {} has other tables than rank {}, {}", sharded_name, rank, channel.job.rank,
        table < std::ssize(tables) ? "from \"" + tables[table].name + "\" on" : "and more of them");
  }
}

}  // namespace

/// Allocates this rank's rows. While it lives, the default generator is rank 0's.
struct ShardedEmbeddingBagCollection::Construction {
  Construction(const std::vector<nn::EmbeddingBagConfig>& tables, ProcessGroup& group)
      : channel(group.channel_), own_state(default_generator().state()) {
    check_same_tables(group.channel(), tables);
    check_configs(tables);
    std::vector<Shape> shapes;
    shapes.reserve(tables.size());
    for (const nn::EmbeddingBagConfig& table : tables)
      shapes.push_back({table.num_embeddings, table.embedding_dim});
    on_all_ranks(group.channel(), sharded_name, [&] {
      for (std::vector<std::int64_t>& bounds : place_tables(shapes, group.size()))
        allocate(tables[weights.size()], std::move(bounds), group.rank());
    });
    const auto states =
        group.channel().rendezvous(sharded_name, to_payload<RandomState>({&own_state, 1}));
    default_generator().set_state(from_payload<RandomState>(states[0]).at(0));
  }
  Construction(const Construction&) = delete;
  Construction& operator=(const Construction&) = delete;
  ~Construction() {
    default_generator().set_state({own_state.seed, own_state.draws + weights.size()});
  }

  void allocate(const nn::EmbeddingBagConfig& table, std::vector<std::int64_t> bounds, int rank) {
    const Ref<GroupShard> shard = make_ref<GroupShard>();
    shard->bounds = std::move(bounds);
    shard->rank = rank;
    shard->channel = channel;
    weights.push_back(new_leaf(fmt::format("{}: table \"{}\"", sharded_name, table.name).c_str(),
                               {shard->own_rows(), table.embedding_dim},
                               {table.options.dtype, table.options.device}));
    if (shard->bounds.size() > 2)
      value_of(weights.back()).tensor.storage().set_shard(shards.emplace_back(shard));
  }

  std::weak_ptr<Channel> channel;
  RandomState own_state;
  Variables weights;
  std::vector<Ref<Shard>> shards;
};

ShardedEmbeddingBagCollection::ShardedEmbeddingBagCollection(
    const std::vector<nn::EmbeddingBagConfig>& tables, ProcessGroup& group)
    : ShardedEmbeddingBagCollection(tables, Construction(tables, group)) {}

ShardedEmbeddingBagCollection::ShardedEmbeddingBagCollection(
    const std::vector<nn::EmbeddingBagConfig>& tables, const Construction& construction)
    : EmbeddingBagCollection(tables, [&](std::size_t i) { return construction.weights[i]; }),
      channel_(construction.channel),
      shards_(construction.shards),
      operation_(fmt::format("a lookup in the sharded tables #{}, from \"{}\" on",
                             open_channel(channel_)->next_serial(), tables[0].name)) {}

std::vector<std::int64_t> ShardedEmbeddingBagCollection::row_bounds(const std::string& name) const {
  const Tensor& weight = value_of((*this)[name].weight).tensor;
  return weight.shard() != nullptr ? weight.shard()->bounds
                                   : std::vector<std::int64_t>{0, weight.size(0)};
}

Variable ShardedEmbeddingBagCollection::look_up(const Variables& ids, const Variables& offsets,
                                                const Variables& per_sample_weights) const {
  if (shards_.empty()) return EmbeddingBagCollection::look_up(ids, offsets, per_sample_weights);
  const ProfileOperation profiled("sharded_embedding_bags");
  std::vector<BagLookup> asked;
  on_all_ranks(*open_channel(channel_), operation_, [&] {
    asked = checked(ids, offsets, per_sample_weights);
    for (std::size_t i = 0; i < asked.size(); ++i) {
      const Shard* const shard = value_of(asked[i].weight).tensor.shard();
      if (shard == nullptr || shard->bounds != shards_[i]->bounds)
        fail("{}: its weight was replaced; write to it with copy_", asked[i].operation);
    }
  });
  return look_up_shards(channel_, operation_, asked);
}

}  // namespace ember::distributed
