#include "framework/ops/nn/bags.hpp"

#include <algorithm>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/quantized.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/nn/quantized.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

using V = const Variable&;
using Each = const Variables&;

/// What the forward pass leaves for backward; `counts` only in mean mode, `winners` only in max.
struct Bags {
  V starts;
  V counts;
  V winners;

  [[nodiscard]] Variable bag_of_each(std::int64_t ids) const {
    Variable bags = empty({ids}, {.dtype = DType::int64, .device = starts.device()});
    backend_for(bags.device()).segment_ids(value_of(starts).tensor, value_of(bags).tensor);
    return bags;
  }

  /// The gradient of each bag's sum.
  [[nodiscard]] Variable shared(V g) const {
    return counts.defined() ? g / maximum(unsqueeze(counts, 1), 1) : g;
  }

  /// The gradient of each id's scaled row: [ids, width].
  [[nodiscard]] Variable spread(V g, std::int64_t ids) const {
    const Variable bags = bag_of_each(ids);
    return where_won(embedding(bags, shared(g)), bags);
  }

  /// `rows` [ids, width], but 0 wherever an id lost a maximum.
  [[nodiscard]] Variable where_won(V rows, V bags) const {
    if (!winners.defined()) return rows;
    const Variable winner(take_rows(value_of(winners).tensor, value_of(bags).tensor));
    return where(winner == unsqueeze(arange(rows.size(0), {.device = rows.device()}), 1), rows, 0);
  }
};

/// A table, and its part of the result.
struct PooledTable {
  Lookup lookup;
  std::int64_t bags;
  std::int64_t start;

  [[nodiscard]] Variable part_of(V all) const {
    if (all.dim() == 2)
      return all.size(1) == lookup.width ? all : narrow(all, 1, start, lookup.width);
    return reshape(narrow(all, 0, start, bags * lookup.width), {bags, lookup.width});
  }
};

std::vector<TableGradient> gradients_of_tables(V g, const std::vector<PooledTable>& tables,
                                               Each ids, Each scales, Each starts, Each counts,
                                               Each winners, const std::vector<bool>& wanted) {
  const bool defers = tables[0].lookup.sparse && !is_grad_enabled();
  const Variable upstream = upstream_to_keep(g, defers);
  std::vector<TableGradient> gradients(tables.size());
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (!wanted[i]) continue;
    const Lookup& lookup = tables[i].lookup;
    const Variable own = tables[i].part_of(upstream);
    if (is_grad_enabled()) {
      const Variable rows = Bags{starts[i], counts[i], winners[i]}.spread(own, ids[i].numel());
      gradients[i] = lookup.composite_gradient(
          ids[i], scales[i].defined() ? rows * unsqueeze(scales[i], 1) : rows);
      continue;
    }
    DeferredGradient gradient = lookup.deferred_gradient(ids[i], own);
    gradient.offsets = value_of(starts[i]).tensor;
    gradient.counts = tensor_or_none(counts[i]);
    gradient.weights = tensor_or_none(scales[i]);
    gradient.winners = tensor_or_none(winners[i]);
    gradients[i] = std::move(gradient);
  }
  return detached(std::move(gradients), defers);
}

Variable gradient_of_scales(V g, const Lookup& lookup, V ids, V weight, const Bags& bags) {
  const Variable bag = bags.bag_of_each(ids.numel());
  const Variable is_padding = ids == lookup.padding;
  const Tensor picks =
      value_of(lookup.padding == lookup.rows ? where(is_padding, 0, ids) : ids).tensor;
  const auto dots_with_bags = [&](V table, const Tensor& rows) {
    Variable dots = empty(ids.shape(), {g.dtype(), g.device()});
    backend_for(lookup.device)
        .gather_dot(value_of(table).tensor, rows, contiguous(value_of(bags.shared(g)).tensor),
                    value_of(bag).tensor, value_of(dots).tensor);
    return dots;
  };
  Variable dots;
  if (is_grad_enabled() || bags.winners.defined() || !weight.is_contiguous()) {
    const auto padding =
        lookup.padding == skip_nothing ? std::nullopt : std::optional(lookup.padding);
    const Variable rows = bags.where_won(
        is_grad_enabled()
            ? embedding(ids, weight, {.padding_idx = padding, .sparse = lookup.sparse})
            : Variable(take_rows(value_of(weight).tensor, picks)),
        bag);
    // The kernel multiplies 16-bit rows in float32 without a copy, but records nothing.
    dots = widened(rows.dtype()) != rows.dtype() && !is_grad_enabled()
               ? dots_with_bags(rows, iota_tensor(ids.numel(), lookup.device))
               : sum(wide(rows) * bags.spread(g, ids.numel()), 1);
  } else {
    dots = dots_with_bags(weight, picks);
  }
  return where(is_padding, 0, std::move(dots));
}

Variables gradients_of_scales(V g, const std::vector<PooledTable>& tables, Each ids, Each weights,
                              Each starts, Each counts, Each winners,
                              const std::vector<bool>& wanted) {
  Variables gradients(tables.size());
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (!wanted[i]) continue;
    gradients[i] = gradient_of_scales(tables[i].part_of(g), tables[i].lookup, ids[i], weights[i],
                                      {starts[i], counts[i], winners[i]});
  }
  return gradients;
}

Variable quantized_bag_gradient_of_scales(V g, const Lookup& lookup, V ids, V codes, V scale_offset,
                                          V starts, V counts, V winners) {
  const Bags bags{starts, counts, winners};
  const Variable rows = empty({ids.numel(), lookup.width}, {.device = lookup.device});
  backend_for(lookup.device)
      .gather_reduce({.slots = ids.numel(),
                      .rows = value_of(ids).tensor,
                      .scale_offset = contiguous(value_of(scale_offset).tensor)},
                     value_of(codes).tensor, value_of(rows).tensor);
  return where(ids == lookup.padding, 0, sum(rows * bags.spread(g, ids.numel()), 1));
}

/// Allocates what backward needs of the forward pass: `counts`, or the lookup's `winners`.
GatherReduce plan_for(BagLookup& lookup, Variable& counts) {
  const BagMode mode = lookup.options.mode;
  const bool training =
      is_grad_enabled() && (lookup.weight.requires_grad() ||
                            (lookup.scales().defined() && lookup.scales().requires_grad()));
  const TensorOptions integers{.dtype = DType::int64, .device = lookup.table.device};
  if (training && mode == BagMode::mean) counts = empty({lookup.bags()}, integers);
  if ((training || lookup.keeps_winners) && mode == BagMode::max)
    lookup.winners = empty({lookup.bags(), lookup.table.width}, integers);
  using Kind = GatherReduce::Kind;
  return {.kind = mode == BagMode::sum    ? Kind::sum
                  : mode == BagMode::mean ? Kind::mean
                                          : Kind::max,
          .offsets = value_of(lookup.offsets).tensor,
          .slots = lookup.ids.numel(),
          .rows = value_of(lookup.ids).tensor,
          .weights = tensor_or_none(lookup.scales()),
          .skip = lookup.table.padding,
          .counts = tensor_or_none(counts),
          .winners = tensor_or_none(lookup.winners)};
}

}  // namespace

Variable pool_bags(const char* name, std::span<BagLookup> lookups, Pooled layout) {
  std::vector<PooledTable> tables;
  std::int64_t extent = 0;
  for (const BagLookup& lookup : lookups) {
    tables.push_back({lookup.table, lookup.bags(), extent});
    extent += lookup.table.width * (layout == Pooled::side_by_side ? 1 : lookup.bags());
  }
  const BagLookup& first = lookups[0];
  Variable result =
      new_leaf(name, layout == Pooled::side_by_side ? Shape{first.bags(), extent} : Shape{extent},
               {.dtype = first.weight.dtype(), .device = first.table.device});

  std::vector<GatherTask> tasks;
  tasks.reserve(lookups.size());
  Variables counts(lookups.size());
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    tasks.push_back({plan_for(lookups[i], counts[i]), value_of(lookups[i].weight).tensor,
                     value_of(tables[i].part_of(result)).tensor});
  }
  backend_for(result.device()).gather_reduce_all(tasks);

  const auto each = [&](auto field) {
    Variables all(lookups.size());
    std::ranges::transform(lookups, all.begin(), field);
    return all;
  };
  const Variables ids = each(&BagLookup::ids);
  const Variables scales = each(&BagLookup::scales);
  const Variables starts = each(&BagLookup::offsets);
  const Variables winners = each(&BagLookup::winners);
  // A saved table must not change before backward, so none is saved without need.
  const Variables scaled = each([](const BagLookup& lookup) {
    return lookup.scales().defined() && lookup.scales().requires_grad() ? lookup.weight
                                                                        : Variable();
  });
  return record(name, std::move(result),
                wrt_all(each(&BagLookup::weight), gradients_of_tables, tables, ids, scales, starts,
                        counts, winners, wanted_inputs)
                    .gives_dense(!first.table.sparse),
                wrt_all(scales, gradients_of_scales, tables, ids, scaled, starts, counts, winners,
                        wanted_inputs));
}

Variable quantized_embedding_bag(const Variable& ids, const QuantizedWeight& table,
                                 const Variable& offsets, const EmbeddingBagOptions& options) {
  constexpr const char* name = "embedding_bag";
  const ProfileOperation profiled("quantized_embedding_bag");
  const QuantizedMatrix matrix = table.checked(name);
  const Device device = matrix.codes.device();
  BagLookup lookup{name,
                   {name, matrix.codes.shape(), device, options.padding_idx, false},
                   table.scale_offset,
                   ids,
                   offsets,
                   options};
  if (Variable& scales = lookup.options.per_sample_weights;
      scales.defined() && is_floating(scales.dtype()))
    scales = scales.to(DType::float32);
  check_bags({&lookup, 1});

  Variable result = new_leaf(name, {lookup.bags(), lookup.table.width}, {.device = device});
  Variable counts;
  GatherReduce plan = plan_for(lookup, counts);
  plan.scale_offset = matrix.scale_offset;
  backend_for(device).gather_reduce(plan, matrix.codes, value_of(result).tensor);
  return record("quantized_embedding_bag", std::move(result),
                wrt(lookup.scales(), quantized_bag_gradient_of_scales, lookup.table, lookup.ids,
                    table.codes, table.scale_offset, lookup.offsets, counts, lookup.winners));
}

}  // namespace ember::detail
