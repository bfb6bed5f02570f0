#include "framework/ops/embedding.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/nn/quantized.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

constexpr const char* bag_name = "embedding_bag";

/// Where each bag starts among the flat ids.
Variable checked_starts(V ids, V offsets, bool include_last_offset) {
  if (ids.dim() == 2 && !offsets.defined())
    return arange(ids.size(0), {.device = ids.device()}) * ids.size(1);
  if (ids.dim() != 1 || !offsets.defined() || offsets.dim() != 1) {
    fail(
        "embedding_bag: expected 1-D ids with 1-D offsets, or 2-D ids without, but got ids of "
        "shape {} and {}",
        ids.shape(),
        offsets.defined() ? "offsets of shape " + to_string(offsets.shape()) : "no offsets");
  }
  Variable starts = flat_indices(bag_name, "offsets", offsets);
  check_offsets(bag_name, "offsets", starts, ids, include_last_offset);
  return include_last_offset ? slice(starts, 0, 0, -1) : starts;
}

Variable checked_scales(V scales, V ids, V weight) {
  if (!scales.defined()) return {};
  check_same_device(bag_name, dense(bag_name, scales), value_of(weight).tensor);
  // Under Autocast they may come from a product. The table is far too large to cast.
  if (scales.shape() != ids.shape() ||
      (scales.dtype() != weight.dtype() && !autocast_promotes(scales, weight))) {
    fail("embedding_bag: per_sample_weights must be {} {}, but are {} {}", weight.dtype(),
         ids.shape(), scales.dtype(), scales.shape());
  }
  return reshape(scales.to(weight.dtype()).contiguous(), {ids.numel()});
}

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

Variable bag_gradient_of_table(V g, const Lookup& lookup, V ids, V scales, V starts, V counts,
                               V winners) {
  const Bags bags{starts, counts, winners};
  if (is_grad_enabled()) {
    const Variable rows = bags.spread(g, ids.numel());
    return lookup.composite_gradient(ids, scales.defined() ? rows * unsqueeze(scales, 1) : rows);
  }
  return lookup.fused_gradient(ids, bags.shared(g),
                               {.rows = value_of(bags.bag_of_each(ids.numel())).tensor,
                                .weights = tensor_or_none(scales),
                                .only_where = tensor_or_none(winners)});
}

Variable bag_gradient_of_scales(V g, const Lookup& lookup, V ids, V weight, V starts, V counts,
                                V winners) {
  const Bags bags{starts, counts, winners};
  const Variable bag = bags.bag_of_each(ids.numel());
  const auto dots_with_bags = [&](V table, const Tensor& rows) {
    Variable dots = empty(ids.shape(), {g.dtype(), g.device()});
    backend_for(lookup.device)
        .gather_dot(value_of(table).tensor, rows, contiguous(value_of(bags.shared(g)).tensor),
                    value_of(bag).tensor, value_of(dots).tensor);
    return dots;
  };
  Variable dots;
  if (is_grad_enabled() || winners.defined() || !weight.is_contiguous()) {
    const auto padding =
        lookup.padding == skip_nothing ? std::nullopt : std::optional(lookup.padding);
    const Variable rows = bags.where_won(
        embedding(ids, weight, {.padding_idx = padding, .sparse = lookup.sparse}), bag);
    // The kernel multiplies 16-bit rows in float32 without a copy, but records nothing.
    dots = widened(rows.dtype()) != rows.dtype() && !is_grad_enabled()
               ? dots_with_bags(rows, iota_tensor(ids.numel(), lookup.device))
               : sum(wide(rows) * bags.spread(g, ids.numel()), 1);
  } else {
    dots = dots_with_bags(weight, value_of(ids).tensor);
  }
  return where(ids == lookup.padding, 0, std::move(dots));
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

struct ReducedBags {
  Variable result;
  Variable counts;
  Variable winners;
};

/// The forward pass, on checked arguments. With a `scale_offset`, the table holds 8-bit codes.
ReducedBags reduce_bags(const Lookup& lookup, const Tensor& table, const Tensor& scale_offset,
                        V ids, V starts, V scales, BagMode mode, bool training) {
  const Shape shape{starts.numel(), lookup.width};
  const TensorOptions integers{.dtype = DType::int64, .device = lookup.device};
  const DType dtype = scale_offset.defined() ? DType::float32 : table.dtype();
  ReducedBags bags{new_leaf(bag_name, shape, {.dtype = dtype, .device = lookup.device}),
                   training && mode == BagMode::mean ? empty({shape[0]}, integers) : Variable(),
                   training && mode == BagMode::max ? empty(shape, integers) : Variable()};

  using Kind = GatherReduce::Kind;
  const GatherReduce plan{.kind = mode == BagMode::sum    ? Kind::sum
                                  : mode == BagMode::mean ? Kind::mean
                                                          : Kind::max,
                          .offsets = value_of(starts).tensor,
                          .slots = ids.numel(),
                          .rows = value_of(ids).tensor,
                          .weights = tensor_or_none(scales),
                          .skip = lookup.padding,
                          .counts = tensor_or_none(bags.counts),
                          .winners = tensor_or_none(bags.winners),
                          .scale_offset = scale_offset};
  backend_for(lookup.device).gather_reduce(plan, table, value_of(bags.result).tensor);
  return bags;
}

}  // namespace

Variable embedding(const Variable& ids, const Variable& weight, const EmbeddingOptions& options) {
  const ProfileOperation profiled("embedding");
  const Lookup lookup("embedding", weight, options.padding_idx, options.scale_grad_by_freq,
                      options.sparse);
  const Variable flat = lookup.checked_ids("embedding", ids);
  renormalise("embedding", weight, flat, options.max_norm, options.norm_type);
  Tensor rows = with_error_context("embedding", [&] {
    return reshaped(take_rows(value_of(weight).tensor, value_of(flat).tensor),
                    join(ids.shape(), {lookup.width}));
  });
  const auto rule = [lookup](V g, V picks) {
    const Variable each = reshape(g, {picks.numel(), lookup.width});
    return is_grad_enabled() ? lookup.composite_gradient(picks, each)
                             : lookup.fused_gradient(picks, each, {});
  };
  return record("embedding", Variable(std::move(rows)),
                wrt(weight, rule, flat).gives_dense(!lookup.sparse));
}

Variable embedding_bag(const Variable& ids, const Variable& weight, const Variable& offsets,
                       const EmbeddingBagOptions& options) {
  const ProfileOperation profiled("embedding_bag");
  const Lookup lookup(bag_name, weight, options.padding_idx, options.scale_grad_by_freq,
                      options.sparse);
  const Variable flat = lookup.checked_ids(bag_name, ids);
  const Variable starts = checked_starts(ids, offsets, options.include_last_offset);
  const Variable scales = checked_scales(options.per_sample_weights, ids, weight);
  renormalise(bag_name, weight, flat, options.max_norm, options.norm_type);

  const bool training =
      is_grad_enabled() && (weight.requires_grad() || (scales.defined() && scales.requires_grad()));
  auto [result, counts, winners] = reduce_bags(lookup, value_of(weight).tensor, {}, flat, starts,
                                               scales, options.mode, training);
  return record(bag_name, std::move(result),
                wrt(weight, bag_gradient_of_table, lookup, flat, scales, starts, counts, winners)
                    .gives_dense(!lookup.sparse),
                wrt(scales, bag_gradient_of_scales, lookup, flat, weight, starts, counts, winners));
}

Variable detail::quantized_embedding_bag(const Variable& ids, const QuantizedWeight& table,
                                         const Variable& offsets,
                                         const EmbeddingBagOptions& options) {
  const ProfileOperation profiled("quantized_embedding_bag");
  const QuantizedMatrix matrix = table.checked(bag_name);
  const Lookup lookup(bag_name, matrix, options.padding_idx);
  const Variable flat = lookup.checked_ids(bag_name, ids);
  const Variable starts = checked_starts(ids, offsets, options.include_last_offset);
  Variable scales = options.per_sample_weights;
  if (scales.defined() && is_floating(scales.dtype())) scales = scales.to(DType::float32);
  scales = checked_scales(scales, ids, table.scale_offset);

  const bool training = is_grad_enabled() && scales.defined() && scales.requires_grad();
  auto [result, counts, winners] = reduce_bags(lookup, matrix.codes, matrix.scale_offset, flat,
                                               starts, scales, options.mode, training);
  return record("quantized_embedding_bag", std::move(result),
                wrt(scales, quantized_bag_gradient_of_scales, lookup, flat, table.codes,
                    table.scale_offset, starts, counts, winners));
}

}  // namespace ember
