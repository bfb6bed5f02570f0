#include <iterator>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"
#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {
namespace {

/// Saves what the next step overwrites: all of a tensor, or its elements at an `index` along `dim`.
class BackupStep final : public Step {
 public:
  explicit BackupStep(Tensor target, Tensor index = {}, int dim = 0)
      : Step("backup"), target_(std::move(target)), index_(std::move(index)), dim_(dim) {
    is_backup = true;
    undoing = Undo::by_itself;
  }

  void visit(OperandVisitor& visitor) override { visitor.reads(target_, index_); }
  void prepare() override {
    saved_ = (index_.defined() ? index_ : target_).empty_like(target_.dtype());
    if (index_.defined()) saved_index_ = index_.empty_like(index_.dtype());
  }
  std::int64_t packed_bytes() const override {
    return saved_.storage().bytes() + (index_.defined() ? saved_index_.storage().bytes() : 0);
  }

  bool run() override {
    if (index_.defined()) {
      copy_into(index_, saved_index_);
      backend_for(target_).gather(target_, dim_, saved_index_, saved_);
    } else {
      copy_into(target_, saved_);
    }
    return true;
  }
  void undo() override {
    if (!index_.defined()) return copy_into(saved_, target_);
    backend_for(target_).scatter(Scatter::assign, saved_, dim_, saved_index_, target_);
  }

 private:
  Tensor target_;
  Tensor index_;
  int dim_;
  Tensor saved_;
  Tensor saved_index_;
};

template <auto method>
std::unique_ptr<Step> backup_of_rows(const std::unique_ptr<Step>& step) {
  const auto* const call = as<Call<method>>(step);
  if (call == nullptr) return nullptr;
  const auto& [values, rows, table] = call->arguments;
  const Tensor index = reshaped(rows, {rows.numel(), 1}).expand(values.shape());
  return std::make_unique<BackupStep>(table, index);
}

/// Null unless the step writes by index.
std::unique_ptr<Step> backup_by_index(const std::unique_ptr<Step>& step) {
  if (const auto* const call = as<Call<&Backend::scatter>>(step)) {
    const auto& [kind, values, dim, index, table] = call->arguments;
    return std::make_unique<BackupStep>(table, index, dim);
  }
  if (auto backup = backup_of_rows<&Backend::put_rows>(step)) return backup;
  return backup_of_rows<&Backend::add_rows>(step);
}

bool writes_outside(const Use& use) { return use.writes() && use.buffer->is_external(); }

/// Which of the first `count` steps the guards depend on.
std::vector<bool> leads_to_guard(const Program& program, std::size_t count) {
  std::vector<bool> leads(count);
  Footprint later;
  for (std::size_t i = count; i-- > 0;) {
    const std::vector<Use> uses = program.uses(*program.steps[i]);
    leads[i] = program.steps[i]->is_guard || later.conflicts_with(uses);
    if (leads[i]) later.add(uses);
  }
  return leads;
}

/// Copying a whole table would cost far more than the step on a few of its rows.
bool is_worth_backup(std::span<const Use> uses) {
  std::int64_t written = 0;
  std::int64_t work = 0;
  for (const Use& use : uses) {
    if (writes_outside(use)) written += use.tensor->numel();
    if (use.access != Access::update) work += use.tensor->numel();
  }
  return written <= 16 * work + (1 << 20);
}

}  // namespace

bool protect_from_guards(Program& program) {
  const std::size_t count = guarded_steps(program.steps);
  const std::vector<bool> must_stay = leads_to_guard(program, count);
  Steps before;
  Steps after;
  Footprint waiting;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    std::unique_ptr<Step>& step = program.steps[i];
    const std::vector<Use> uses = program.uses(*step);
    const bool leaves_trace =
        step->undoing != Step::Undo::by_itself && std::ranges::any_of(uses, writes_outside);
    if (i >= count || (!must_stay[i] && (leaves_trace || waiting.conflicts_with(uses)))) {
      waiting.add(uses);
      after.push_back(std::move(step));
      continue;
    }
    if (auto backup = leaves_trace ? backup_by_index(step) : nullptr) {
      before.push_back(std::move(backup));
    } else if (leaves_trace) {
      if (step->undoing == Step::Undo::impossible || !is_worth_backup(uses)) return false;
      for (const Use& use : uses) {
        if (writes_outside(use)) before.push_back(std::make_unique<BackupStep>(*use.tensor));
      }
    }
    before.push_back(std::move(step));
  }
  std::ranges::move(after, std::back_inserter(before));
  program.steps = std::move(before);
  return true;
}

}  // namespace ember::detail::compiler
