// `check_bags`.

#include <map>
#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/nn/bags.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

/// The starts of the rows of 2-D ids, made once for each shape.
class RowStarts {
 public:
  const Variable& of(const Variable& ids) {
    Variable& starts = made_[{ids.size(0), ids.size(1)}];
    if (!starts.defined()) {
      starts = Variable(Tensor::empty({ids.size(0)}, DType::int64, ids.device()));
      backend_for(ids.device()).arange(0, ids.size(1), value_of(starts).tensor);
    }
    return starts;
  }

 private:
  std::map<std::pair<std::int64_t, std::int64_t>, Variable> made_;
};

Variable flat_offsets(const BagLookup& lookup) {
  const Variable& offsets = lookup.offsets;
  if (lookup.ids.dim() != 1 || !offsets.defined() || offsets.dim() != 1) {
    fail(
        "{}: expected 1-D ids with 1-D offsets, or 2-D ids without, but got ids of shape {} and {}",
        lookup.operation, lookup.ids.shape(),
        offsets.defined() ? "offsets of shape " + to_string(offsets.shape()) : "no offsets");
  }
  Variable flat = flat_indices(lookup.operation, "offsets", offsets);
  check_same_device(lookup.operation, value_of(lookup.ids).tensor, value_of(flat).tensor);
  if (flat.numel() == 0)
    check_offsets(lookup.operation, "offsets", flat, lookup.ids,
                  lookup.options.include_last_offset);
  return flat;
}

/// What `check_offsets` asks of offsets that are not empty.
void add_offset_checks(std::vector<IndexCheck>& checks, const Tensor& offsets, std::int64_t ids,
                       bool closed) {
  checks.push_back({offsets, {.high = ids + 1, .ascending = true}});
  checks.push_back({offsets.narrow(0, 0, 1), {.high = 1}});
  if (closed) checks.push_back({offsets.narrow(0, offsets.numel() - 1, 1), {ids, ids + 1}});
}

Variable flat_scales(const BagLookup& lookup) {
  const Variable& scales = lookup.scales();
  const Variable& weight = lookup.weight;
  if (!scales.defined()) return {};
  check_same_device(lookup.operation, dense(lookup.operation, scales), value_of(weight).tensor);
  // Under Autocast they may come from a product. The table is far too large to cast.
  if (scales.shape() != lookup.ids.shape() ||
      (scales.dtype() != weight.dtype() && !autocast_promotes(scales, weight))) {
    fail("{}: per_sample_weights must be {} {}, but are {} {}", lookup.operation, weight.dtype(),
         lookup.ids.shape(), scales.dtype(), scales.shape());
  }
  return reshape(scales.to(weight.dtype()).contiguous(), {scales.numel()});
}

}  // namespace

void check_bags(std::span<BagLookup> lookups) {
  std::vector<IndexCheck> checks;
  RowStarts row_starts;
  for (BagLookup& lookup : lookups) {
    Variable ids = lookup.table.flat_ids(lookup.operation, lookup.ids);
    checks.push_back({value_of(ids).tensor, {.high = lookup.table.rows}});
    if (lookup.ids.dim() == 2 && !lookup.offsets.defined()) {
      lookup.offsets = row_starts.of(lookup.ids);
      lookup.options.include_last_offset = false;
    } else {
      lookup.offsets = flat_offsets(lookup);
      if (lookup.offsets.numel() > 0)
        add_offset_checks(checks, value_of(lookup.offsets).tensor, ids.numel(),
                          lookup.options.include_last_offset);
    }
    lookup.options.per_sample_weights = flat_scales(lookup);
    lookup.ids = std::move(ids);
  }
  const bool all_valid = backend_for(lookups[0].table.device).all_valid(checks);
  for (BagLookup& lookup : lookups) {
    const bool closed = std::exchange(lookup.options.include_last_offset, false);
    if (!all_valid) {
      lookup.table.check_ids(lookup.operation, lookup.ids);
      check_offsets(lookup.operation, "offsets", lookup.offsets, lookup.ids, closed);
    }
    if (closed) lookup.offsets = slice(lookup.offsets, 0, 0, -1);
  }
}

}  // namespace ember::detail
