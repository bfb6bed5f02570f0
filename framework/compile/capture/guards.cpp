// The kernels that return something. The host goes on by what they return, so a replay holds only
// while they return the like: they are its guards.

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/compile/capture/recording_backend.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

template <class... Numbers>
Digest digest_of(Numbers... numbers) {
  Digest digest;
  digest.add(numbers...);
  return digest;
}

Digest outcome_of(bool holds) { return digest_of(holds); }
/// Which index it is matters to messages alone.
Digest outcome_of(const std::optional<BadIndex>& bad) { return digest_of(bad.has_value()); }
Digest outcome_of(Scalar value) {
  return digest_of(value.to<std::int64_t>(), std::bit_cast<std::uint64_t>(value.to<double>()));
}
Digest outcome_of(const Groups& groups) {
  return digest_of(groups.offsets.numel(), groups.order.numel());
}

template <auto method>
class GuardStep final : public Call<method> {
 public:
  using Call<method>::Call;
  bool run() override { return outcome_of(this->call()) == expected; }

  Digest expected;
};

/// A kernel that allocates what it returns. The step moves that to the program's own buffers.
template <auto method, class Result>
class ReturningStep : public Call<method> {
 public:
  using Call<method>::Call;
  void visit(OperandVisitor& visitor) override {
    Call<method>::visit(visitor);
    visitor(Access::write, kept);
  }

  Result kept;
};

class GroupStep final : public ReturningStep<&Backend::group, Groups> {
 public:
  using ReturningStep::ReturningStep;
  bool run() override {
    const Groups groups = call();
    if (outcome_of(groups) != outcome_of(kept)) return false;
    keep(groups);
    return true;
  }
  void keep(const Groups& groups) {
    backend.copy(groups.keys, kept.keys);
    backend.copy(groups.offsets, kept.offsets);
    backend.copy(groups.order, kept.order);
  }
};

/// Pads the sums, so that their shape does not depend on how many ids are distinct.
class ReduceByIdStep final : public ReturningStep<&Backend::reduce_by_id, DeferredGradient> {
 public:
  using ReturningStep::ReturningStep;
  bool run() override {
    keep(call());
    return true;
  }
  void keep(const DeferredGradient& sums) const {
    const auto pad = [](const Tensor& from, const Tensor& to, Scalar padding) {
      const std::int64_t count = from.size(0);
      copy_into(from, to.narrow(0, 0, count));
      fill(to.narrow(0, count, to.size(0) - count), padding);
    };
    pad(sums.ids, kept.ids, kept.rows);
    pad(sums.upstream, kept.upstream, 0);
  }
};

/// As a guard it fails where it changes a row, which leaves it to backward to notice that.
class RenormaliseStep final : public Call<&Backend::renormalise> {
 public:
  using Call::Call;
  bool run() override {
    old_rows_ = call();
    if (!old_rows_ || !is_guard) return true;
    undo();
    return false;
  }
  void commit() override {
    if (std::exchange(old_rows_, {}) && table->memory) table->memory->bump_version();
  }
  void undo() override {
    if (old_rows_) overwrite_rows(*old_rows_, std::get<2>(arguments));
  }

  const Buffer* table = nullptr;

 private:
  std::optional<TableRows> old_rows_;
};

template <class Function>
auto unrecorded(const Function& function) {
  const CaptureScope paused;
  return function();
}

}  // namespace

template <auto method, class... Arguments>
auto RecordingBackend::guard(const char* name, const Arguments&... arguments) {
  auto step = std::make_unique<GuardStep<method>>(name, real_, Accesses<method>{}, arguments...);
  const auto result = unrecorded([&] { return step->call(); });
  step->is_guard = true;
  const Digest outcome = step->expected = outcome_of(result);
  recording_.add(std::move(step), outcome);
  return result;
}

Scalar RecordingBackend::read(const Tensor& tensor) {
  return guard<&Backend::read>("read", tensor);
}

std::optional<BadIndex> RecordingBackend::find_bad_index(const Tensor& indices,
                                                         const IndexRule& rule) {
  return guard<&Backend::find_bad_index>("find_bad_index", indices, rule);
}

bool RecordingBackend::all_valid(std::span<const IndexCheck> checks) {
  return guard<&Backend::all_valid>("all_valid", checks);
}

Groups RecordingBackend::group(const Tensor& keys, const Shape& extents, std::int64_t skip) {
  auto step =
      std::make_unique<GroupStep>("group", real_, Accesses<&Backend::group>{}, keys, extents, skip);
  const Groups found = unrecorded([&] { return step->call(); });
  const auto like = [](const Tensor& tensor) { return tensor.empty_like(tensor.dtype()); };
  Groups groups = step->kept = {like(found.keys), like(found.offsets), like(found.order)};
  unrecorded([&] { step->keep(found); });
  step->is_guard = true;
  recording_.add(std::move(step), outcome_of(groups));
  return groups;
}

DeferredGradient RecordingBackend::reduce_by_id(const DeferredGradient& gradient) {
  auto step = std::make_unique<ReduceByIdStep>("reduce_by_id", real_,
                                               Accesses<&Backend::reduce_by_id>{}, gradient);
  const DeferredGradient found = unrecorded([&] { return step->call(); });
  const std::int64_t rows =
      std::max(found.ids.numel(), std::min(gradient.ids.numel(), gradient.rows));
  const Tensor& sums = found.upstream;
  DeferredGradient padded = step->kept =
      DeferredGradient::reduced(gradient.rows, Tensor::empty({rows}, DType::int64, sums.device()),
                                Tensor::empty({rows, sums.size(1)}, sums.dtype(), sums.device()));
  unrecorded([&] { step->keep(found); });
  recording_.add(std::move(step));
  return padded;
}

std::optional<TableRows> RecordingBackend::renormalise(const MaxNorm& plan, const Tensor& ids,
                                                       const Tensor& table) {
  const bool may_be_saved = tables_.may_be_saved(table);
  std::optional<TableRows> old = unrecorded([&] { return real_.renormalise(plan, ids, table); });
  if (old) tables_.on_renormalised(table);
  auto owned = std::make_unique<RenormaliseStep>(
      "renormalise", real_, std::array{Access::read, Access::read, Access::update}, plan, ids,
      table);
  RenormaliseStep& step = *owned;
  step.is_guard = may_be_saved && !old;
  step.undoing = Step::Undo::by_itself;
  recording_.add(std::move(owned), outcome_of(may_be_saved && old));
  step.table = &recording_.buffer_of(std::get<2>(step.arguments));
  return old;
}

Tensor RecordingBackend::find_true(const Tensor& mask) {
  recording_.refuse("calls nonzero or selects by a mask, so its shapes depend on values");
  Digest digest;
  (void)recording_.stand_in_for(mask, digest);
  const Tensor found = unrecorded([&] { return real_.find_true(mask); });
  recording_.trace.push_back({digest, digest_of(found.numel()), "nonzero"});
  return found;
}

}  // namespace ember::detail::compiler
