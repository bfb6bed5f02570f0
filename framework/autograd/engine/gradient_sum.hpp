#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "framework/autograd/variable/view_region.hpp"
#include "framework/backend/plans/rows.hpp"

namespace ember::detail {

/// The gradients that reach one value. Adding one costs its own size and not the value's: small
/// ones wait, and are folded in when they have grown as large as the sum, or when that is read.
class GradientSum {
 public:
  GradientSum() = default;
  explicit GradientSum(Variable gradient) : total_(std::move(gradient)) {}
  /// From a total that stores nothing, and the `passes` beside it.
  GradientSum(Variable total, std::vector<DeferredGradient> passes);

  /// A gradient that is zero outside a view's region. Off the tape, its values may be sparse.
  struct Patch {
    ViewRegion region;
    Variable values;
  };

  [[nodiscard]] bool empty() const { return !total_.defined() && !pending_; }

  /// Dense or sparse. `as_dense` makes the sum dense in either case.
  void add(Variable gradient, bool as_dense = false) {
    if (empty() && !as_dense) {
      total_ = std::move(gradient);
    } else {
      add_to_others(std::move(gradient), as_dense);
    }
  }
  void add(Patch patch);
  /// It stays deferred only while the sum holds nothing else, and few such passes. A capture
  /// defers any number, and those of dense tables, since the shapes of built ones vary.
  void add(DeferredGradient pass, bool as_dense = false);
  /// Adds the total of another sum.
  void add(GradientSum other);

  /// Undefined if nothing was added.
  [[nodiscard]] Variable& total() {
    if (pending_) fold();
    return total_;
  }

  [[nodiscard]] bool is_deferred() const { return pending_ && !pending_->passes.empty(); }
  /// The total, if it has not been built; else null. This never waits for the device.
  [[nodiscard]] DeferredGradient* deferred();

  /// The total without any deferred passes, and those.
  [[nodiscard]] std::pair<const Variable&, std::span<const DeferredGradient>> parts();

  /// Leaves a total of sparse terms sparse, even if they stand for dense ones. Returns whether it
  /// is.
  bool keep_sparse();

  /// Makes the total `unshared`, now and once it is folded.
  void unshare();

  /// If this is a sum of patches on the view that `outer` shows, moves them to the sum of what is
  /// viewed. Returns whether it could.
  bool move_patches(const ViewRegion& outer, GradientSum& viewed);
  [[nodiscard]] bool has_only_patches() const {
    return !total_.defined() && pending_ && !is_deferred();
  }

 private:
  /// Patches wait only while there is no total, and sparse terms only beside a sparse one. Deferred
  /// passes wait alone, or beside a total that stores nothing.
  struct Pending : SmallObject {
    SmallBlockVector<Patch> patches;
    std::vector<SparseTensor> sparse;
    std::vector<DeferredGradient> passes;
    std::int64_t elements = 0;
    bool as_dense = false;
  };

  [[nodiscard]] bool is_dense() const { return total_.defined() && !total_.is_sparse(); }
  Pending& pending();
  void build_passes();
  void densify_passes();
  void add_to_dense(const DeferredGradient& pass);
  void add_to_others(Variable gradient, bool as_dense);
  void add_sparse(Variable gradient);
  void fold_sparse();
  void fold();

  Variable total_;
  std::unique_ptr<Pending> pending_;
};

}  // namespace ember::detail
