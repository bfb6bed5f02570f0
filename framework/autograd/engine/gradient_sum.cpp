#include "framework/autograd/engine/gradient_sum.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

namespace ember::detail {
namespace {

std::int64_t stored_elements(const Variable& sparse) {
  return sparse.nnz() + value_of(sparse).tensor.numel();
}

Variable densified(const DeferredGradient& pass) {
  Tensor table = filled(pass.shape(), 0, pass.upstream.dtype(), pass.upstream.device());
  backend_for(table).add_by_id(pass, table);
  return Variable(std::move(table));
}

/// The size of their sum is not known, so the number of passes that wait has a limit.
constexpr std::size_t most_passes = 4;

/// Whether the passes hold more than their coalesced sum could.
bool outgrow_their_sum(std::span<const DeferredGradient> passes) {
  std::int64_t held = 0;
  std::int64_t entries = 0;
  for (const DeferredGradient& pass : passes) {
    held += pass.ids.numel() + pass.upstream.numel();
    entries += pass.ids.numel();
  }
  const Shape shape = passes[0].shape();
  return held > std::min(entries, shape[0]) * (shape[1] + 1);
}

}  // namespace

GradientSum::GradientSum(Variable total, std::vector<DeferredGradient> passes)
    : total_(std::move(total)) {
  if (!passes.empty()) pending().passes = std::move(passes);
}

std::pair<const Variable&, std::span<const DeferredGradient>> GradientSum::parts() {
  if (is_deferred()) return {total_, pending_->passes};
  return {total(), {}};
}

GradientSum::Pending& GradientSum::pending() {
  if (!pending_) pending_ = std::make_unique<Pending>();
  return *pending_;
}

void GradientSum::add_to_others(Variable gradient, bool as_dense) {
  if (is_deferred() && !pending_->as_dense && !gradient.is_sparse() && !is_grad_enabled()) {
    GradientSum sum(std::move(gradient));
    sum.add_to_dense(*deferred());
    *this = std::move(sum);
    return;
  }
  build_passes();
  if (has_only_patches()) {
    total_ = densify(std::exchange(gradient, {}));
    return fold();
  }
  if (!total_.defined()) {
    total_ = std::move(gradient);
  } else if (total_.is_sparse() && gradient.is_sparse() && !is_grad_enabled()) {
    add_sparse(std::move(gradient));
  } else {
    total_ = accumulate(total(), gradient);
  }
  if (as_dense && !is_dense()) pending().as_dense = true;
}

void GradientSum::add_sparse(Variable gradient) {
  if (gradient.nnz() == 0 && !total_.requires_grad()) return;
  Pending& waiting = pending();
  waiting.elements += stored_elements(gradient);
  const bool waits = waiting.elements < stored_elements(total_);
  if (waits) {  // so nobody else may be able to change them
    gradient = unshared(std::move(gradient));
    unshare();
  }
  waiting.sparse.push_back(value_of(gradient).sparse());
  if (!waits) fold_sparse();
}

void GradientSum::add_to_dense(const DeferredGradient& pass) {
  unshare();
  backend_for(pass.ids).add_by_id(pass, value_of(total_).tensor);
}

void GradientSum::add(DeferredGradient pass, bool as_dense) {
  if (is_dense()) return add_to_dense(pass);
  if (has_only_patches()) return add(densified(pass));
  const bool stores_nothing =
      !total_.defined() || (total_.is_sparse() && total_.nnz() == 0 && !total_.requires_grad());
  if (!is_deferred() && (pending_ || !stores_nothing)) return add(Variable(built(pass)), as_dense);
  std::vector<DeferredGradient>& passes = pending().passes;
  passes.push_back(std::move(pass));
  pending_->as_dense |= as_dense;
  if (passes.size() > most_passes && capture_listener == nullptr) return build_passes();
  if (passes.size() > 1 && outgrow_their_sum(passes)) (void)deferred();
}

DeferredGradient* GradientSum::deferred() {
  if (!is_deferred()) return nullptr;
  std::vector<DeferredGradient>& passes = pending_->passes;
  for (; passes.size() > 1; passes.erase(passes.begin() + 1))
    passes[0] = sum_of(passes[0], passes[1]);
  return passes.data();
}

void GradientSum::densify_passes() {
  if (is_deferred()) *this = GradientSum(densified(*deferred()));
}

void GradientSum::build_passes() {
  if (!is_deferred()) return;
  if (pending_->as_dense) return densify_passes();
  // All are built first, so that running out of memory loses none.
  Variables terms;
  for (const DeferredGradient& pass : pending_->passes) terms.emplace_back(built(pass));
  pending_.reset();
  for (Variable& term : terms) add(std::move(term));
}

void GradientSum::add(Patch patch) {
  densify_passes();
  if (total_.defined()) {
    if (!is_dense()) total_ = densify(total());
    total_ = patch.region.added_to(total_, patch.values);
    return;
  }
  Pending& waiting = pending();
  waiting.elements += patch.values.numel();
  const bool waits = waiting.elements < patch.region.base_numel();
  waiting.patches.push_back(std::move(patch));
  if (!waits) fold();
}

void GradientSum::add(GradientSum other) {
  // Several passes of the other sum add to each other first.
  if (other.is_deferred() && is_dense()) return add_to_dense(*other.deferred());
  if (other.is_deferred() && !other.pending_->as_dense &&
      (empty() || other.pending_->passes.size() == 1)) {
    for (DeferredGradient& pass : other.pending_->passes) add(std::move(pass));
    return;
  }
  if (is_dense() && other.has_only_patches()) {
    for (Patch& patch : other.pending_->patches) add(std::move(patch));
    return;
  }
  if (is_dense()) other.keep_sparse();
  add(std::move(other.total()));
}

bool GradientSum::keep_sparse() {
  build_passes();
  if (!total_.defined() || !total_.is_sparse()) return false;
  if (pending_) pending_->as_dense = false;
  return true;
}

void GradientSum::unshare() {
  if (total_.defined() && !can_steal_buffer(total_)) total_ = copy_of(total_);
}

bool GradientSum::move_patches(const ViewRegion& outer, GradientSum& viewed) {
  SmallBlockVector<Patch> moved;
  for (const Patch& patch : pending_->patches) {
    const std::optional<ViewRegion> region = patch.region.within(outer);
    if (!region) return false;
    moved.push_back({*region, patch.values});
  }
  pending_.reset();
  for (Patch& patch : moved) viewed.add(std::move(patch));
  return true;
}

void GradientSum::fold_sparse() {
  if (pending_->sparse.empty()) return;
  total_ = Variable(sum_of(value_of(total_).sparse(), pending_->sparse));
  pending_->sparse.clear();
  pending_->elements = 0;
}

void GradientSum::fold() {
  build_passes();
  if (!pending_) return;
  fold_sparse();
  if (pending_->as_dense) total_ = densify(total_);
  for (const Patch& patch : pending_->patches) total_ = patch.region.added_to(total_, patch.values);
  pending_.reset();
}

}  // namespace ember::detail
