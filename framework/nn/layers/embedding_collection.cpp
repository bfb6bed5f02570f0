#include "framework/nn/embedding_collection.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/nn/init.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/nn/bags.hpp"

namespace ember::nn {

namespace {

constexpr const char* collection_name = "EmbeddingBagCollection";

std::string subject_of(const EmbeddingBagConfig& table) {
  return fmt::format("{}: table \"{}\"", collection_name, table.name);
}

struct NamedBags : Module {
  using Module::child;
};

void check_one_for_each(const char* argument, const Variables& given, std::size_t tables) {
  if (given.size() != tables)
    fail("{}: expected {} for each of {} tables, but got {}", collection_name, argument, tables,
         given.size());
}

void check_like_first(const std::string& subject, DType dtype, Device device, DType first_dtype,
                      Device first_device) {
  if (dtype != first_dtype || device != first_device)
    fail("{}: it is {} on {}, but the first table is {} on {}", subject, dtype, device, first_dtype,
         first_device);
}

}  // namespace

void EmbeddingBagCollection::check_configs(const std::vector<EmbeddingBagConfig>& tables) {
  if (tables.empty()) fail("{}: there are no tables", collection_name);
  for (const EmbeddingBagConfig& table : tables) {
    const std::string subject = subject_of(table);
    const EmbeddingBagOptions& options = table.options;
    if (table.num_embeddings < 0 || table.embedding_dim < 0 || !is_floating(options.dtype)) {
      fail("{}: expected floats [rows, width], but got {} [{}, {}]", subject, options.dtype,
           table.num_embeddings, table.embedding_dim);
    }
    check_like_first(subject, options.dtype, options.device, tables[0].options.dtype,
                     tables[0].options.device);
    (void)detail::Lookup(subject.c_str(), {table.num_embeddings, table.embedding_dim},
                         options.device, options.padding_idx, false);
  }
}

EmbeddingBagCollection::EmbeddingBagCollection(const std::vector<EmbeddingBagConfig>& tables)
    : EmbeddingBagCollection(tables, [&](std::size_t i) {
        const EmbeddingBagConfig& table = tables[i];
        return detail::new_leaf(subject_of(table).c_str(),
                                {table.num_embeddings, table.embedding_dim},
                                {table.options.dtype, table.options.device});
      }) {}

EmbeddingBagCollection::EmbeddingBagCollection(const std::vector<EmbeddingBagConfig>& tables,
                                               FunctionRef<Variable(std::size_t)> make_weight) {
  check_configs(tables);
  enable_hooks();
  auto& named = child<NamedBags>("embedding_bags");
  for (const EmbeddingBagConfig& table : tables) {
    const Variable weight = make_weight(tables_.size());
    init::normal_(weight);
    EmbeddingBagOptions options = table.options;
    if (options.padding_idx) {
      const detail::Shard* const shard = detail::value_of(weight).tensor.shard();
      const std::int64_t row =
          (*options.padding_idx + table.num_embeddings) % table.num_embeddings -
          (shard != nullptr ? shard->first_row() : 0);
      if (row >= 0 && row < weight.size(0)) weight[row] = 0;
    }
    options.sparse = true;
    tables_.push_back({subject_of(table), &named.child(table.name, EmbeddingBag(weight, options))});
    static_cast<Module*>(tables_.back().bags)->hooking_ = Hooking::none;  // it is never called
  }
}

Variable EmbeddingBagCollection::operator()(const Variables& ids, const Variables& offsets,
                                            const Variables& per_sample_weights) const {
  if (__atomic_load_n(&awaits_weights_, __ATOMIC_RELAXED)) {
    for (const Table& table : tables_) static_cast<const Module*>(table.bags)->check_loaded();
  }
  const auto forward = [&](const Variables& in) {
    return look_up(in, offsets, per_sample_weights);
  };
  return begin_call() ? run_hooks(ids, forward) : forward(ids);
}

EmbeddingBag& EmbeddingBagCollection::operator[](const std::string& name) const {
  return static_cast<EmbeddingBag&>(get_submodule("embedding_bags." + name));
}

std::int64_t EmbeddingBagCollection::embedding_dim() const {
  std::int64_t width = 0;
  for (const Table& table : tables_) width += table.bags->weight.size(1);
  return width;
}

std::vector<detail::BagLookup> EmbeddingBagCollection::checked(
    const Variables& ids, const Variables& offsets, const Variables& per_sample_weights) const {
  check_one_for_each("ids", ids, tables_.size());
  if (!offsets.empty()) check_one_for_each("offsets", offsets, tables_.size());
  if (!per_sample_weights.empty())
    check_one_for_each("per_sample_weights", per_sample_weights, tables_.size());

  std::vector<detail::BagLookup> lookups;
  lookups.reserve(tables_.size());
  const Variable& first = tables_[0].bags->weight;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const char* const subject = tables_[i].subject.c_str();
    const Variable& weight = tables_[i].bags->weight;
    const detail::Tensor& table = detail::dense(subject, weight);
    if (table.dim() != 2 || !is_floating(table.dtype()))
      fail("{}: expected floats [rows, width], but got {} {}", subject, table.dtype(),
           table.shape());
    check_like_first(tables_[i].subject, table.dtype(), table.device(), first.dtype(),
                     first.device());
    ember::EmbeddingBagOptions options = tables_[i].bags->options_;
    if (!per_sample_weights.empty()) options.per_sample_weights = per_sample_weights[i];
    lookups.push_back({subject,
                       {subject, table.unsharded_shape(), table.device(), options.padding_idx,
                        options.scale_grad_by_freq},
                       weight,
                       ids[i],
                       offsets.empty() ? Variable() : offsets[i],
                       options});
  }
  detail::check_bags(lookups);
  for (const detail::BagLookup& lookup : lookups) {
    if (lookup.bags() != lookups[0].bags())
      fail("{}: it is given {} bags, but the first table {}", lookup.operation, lookup.bags(),
           lookups[0].bags());
  }
  return lookups;
}

Variable EmbeddingBagCollection::look_up(const Variables& ids, const Variables& offsets,
                                         const Variables& per_sample_weights) const {
  const ProfileOperation profiled("embedding_bags");
  std::vector<detail::BagLookup> lookups = checked(ids, offsets, per_sample_weights);
  for (const detail::BagLookup& lookup : lookups) {
    if (detail::value_of(lookup.weight).tensor.shard() != nullptr)
      fail("{}: its weight is a shard of another collection", lookup.operation);
  }
  for (const detail::BagLookup& lookup : lookups)
    detail::renormalise(lookup.operation, lookup.weight, lookup.ids, lookup.options.max_norm,
                        lookup.options.norm_type);
  return detail::pool_bags("embedding_bags", lookups, detail::Pooled::side_by_side);
}

}  // namespace ember::nn
