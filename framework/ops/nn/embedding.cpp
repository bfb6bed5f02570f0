#include "framework/ops/embedding.hpp"

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/nn/bags.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

Variable embedding(const Variable& ids, const Variable& weight, const EmbeddingOptions& options) {
  constexpr const char* name = "embedding";
  const ProfileOperation profiled(name);
  const Lookup lookup(name, weight, options.padding_idx, options.scale_grad_by_freq,
                      options.sparse);
  const Variable flat = lookup.flat_ids(name, ids);
  lookup.check_ids(name, flat);
  renormalise(name, weight, flat, options.max_norm, options.norm_type);
  Tensor rows = with_error_context(name, [&] {
    return reshaped(take_rows(value_of(weight).tensor, value_of(flat).tensor),
                    join(ids.shape(), {lookup.width}));
  });
  const auto rule = [lookup](const Variable& g,
                             const Variable& picks) -> std::vector<TableGradient> {
    const Shape each{picks.numel(), lookup.width};
    if (is_grad_enabled()) return {lookup.composite_gradient(picks, reshape(g, each))};
    return detached(
        {lookup.deferred_gradient(picks, reshape(upstream_to_keep(g, lookup.sparse), each))},
        lookup.sparse);
  };
  return record(name, Variable(std::move(rows)),
                wrt(weight, rule, flat).gives_dense(!lookup.sparse));
}

Variable embedding_bag(const Variable& ids, const Variable& weight, const Variable& offsets,
                       const EmbeddingBagOptions& options) {
  constexpr const char* name = "embedding_bag";
  const ProfileOperation profiled(name);
  BagLookup lookup{
      name,    {name, weight, options.padding_idx, options.scale_grad_by_freq, options.sparse},
      weight,  ids,
      offsets, options};
  check_bags({&lookup, 1});
  renormalise(name, weight, lookup.ids, options.max_norm, options.norm_type);
  return pool_bags(name, {&lookup, 1}, Pooled::side_by_side);
}

}  // namespace ember
