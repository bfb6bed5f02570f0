#include <iterator>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {
namespace {

class BackupStep final : public Step {
 public:
  explicit BackupStep(Tensor target) : Step("backup"), target_(std::move(target)) {
    undoing = Undo::by_itself;
  }

  void visit(OperandVisitor& visitor) override { visitor.reads(target_); }
  bool run() override {
    if (!saved_.defined()) saved_ = target_.empty_like(target_.dtype());
    copy_into(target_, saved_);
    return true;
  }
  void undo() override { copy_into(saved_, target_); }

 private:
  Tensor target_;
  Tensor saved_;
};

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
    if (leaves_trace) {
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
