#include "framework/compile/calls/replay.hpp"

#include <algorithm>
#include <cstring>

#include "framework/compile/passes/passes.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail::compiler {
namespace {

void point_tenants(const Block& block, std::byte* memory) {
  for (const auto& [buffer, offset] : block.tenants) buffer->stand_in->point_at(memory + offset);
}

/// Runs a function at the end of the scope.
template <class Function>
struct Finally {
  ~Finally() { function(); }
  Function function;
};
template <class Function>
Finally(Function) -> Finally<Function>;

}  // namespace

std::unique_ptr<Replay> Replay::make(std::unique_ptr<Program> program, Effects effects,
                                     bool exact) {
  drop_dead_work(*program);
  hoist_constants(*program);
  if (!exact) fold_convolutions(*program);
  if (!protect_from_guards(*program)) return nullptr;
  fuse_chains(*program);
  fuse_products(*program);
  reuse_in_place(*program);
  for (const auto& step : program->steps) step->prepare();
  return std::make_unique<Replay>(std::move(program), std::move(effects));
}

Replay::Replay(std::unique_ptr<Program> program, Effects effects)
    : program_(std::move(program)),
      effects_(std::move(effects)),
      guarded_(guarded_steps(program_->steps)),
      plan_(plan_memory(*program_, effects_.replaces_after_guard ? guarded_ : 0)),
      setup_(*program_),
      arena_addresses_(plan_.arenas.size()) {
  for (Buffer& buffer : program_->buffers) {
    if (buffer.kind == Buffer::Kind::port) ports_.push_back(&buffer);
  }
}

std::optional<Variables> Replay::run(const Given& given, Arenas& arenas) {
  const ProfileRegion profiled("replay");
  const Finally released{[this] { release(); }};
  for (Buffer* const port : ports_) {
    const Tensor& tensor = *given.tensors[port->given].tensor;
    port->place(Ref<Storage>::share(&tensor.storage()), tensor.bytes() - tensor.storage().data());
  }
  if (!effects_.replaces_after_guard) effects_.drop_gradients(given);
  place_temporaries(arenas);
  if (!setup_.refresh() || !passes_guards()) return {};
  if (effects_.replaces_after_guard) effects_.drop_gradients(given);
  effects_.bump_versions(given);
  for (std::size_t i = 0; i < program_->steps.size(); ++i) {
    if (i >= guarded_) (void)run_step(i);
    program_->steps[i]->commit();
  }
  allocate_results(SIZE_MAX);  // that nothing writes
  return effects_.finish(*program_, given);
}

bool Replay::run_step(std::size_t index) {
  allocate_results(index);
  Step& step = *program_->steps[index];
  const ProfileOperation profiled(step.operation.empty() ? step.kernel : step.operation);
  for (const Feed& feed : step.feeds) std::memcpy(feed.to, feed.from, feed.bytes);
  return step.run();
}

bool Replay::passes_guards() {
  const Steps& steps = program_->steps;
  std::size_t done = 0;
  const Finally undone{[&] {
    if (done == guarded_) return;
    while (done > 0) steps[--done]->undo();
  }};
  while (done < guarded_ && run_step(done)) ++done;
  return done == guarded_;
}

void Replay::place_temporaries(Arenas& arenas) {
  for (std::size_t i = 0; i < plan_.arenas.size(); ++i) {
    const Block& block = plan_.arenas[i];
    const auto is_here = [&](const Ref<Storage>& arena) { return arena->device() == block.device; };
    auto arena = std::ranges::find_if(arenas, is_here);
    if (arena == arenas.end() || (*arena)->bytes() < block.bytes) {
      std::erase_if(arenas, is_here);
      arena = arenas.insert(arenas.end(), Storage::allocate(block.bytes, block.device));
    }
    std::byte* const memory = (*arena)->data();
    if (std::exchange(arena_addresses_[i], memory) != memory) point_tenants(block, memory);
  }
}

void Replay::allocate_results(std::size_t step) {
  for (; allocated_ < plan_.results.size(); ++allocated_) {
    const Block& block = plan_.results[allocated_];
    if (block.first_step > step) return;
    block.result->place(Storage::allocate(block.bytes, block.device));
    point_tenants(block, block.result->memory->data());
  }
}

void Replay::release() {
  for (Buffer* const port : ports_) port->place({});
  for (const Block& block : plan_.results) block.result->place({});
  allocated_ = 0;
}

std::int64_t Replay::planned_bytes() const {
  std::int64_t total = 0;
  for (const Block& block : plan_.arenas) total += block.bytes;
  return total;
}

}  // namespace ember::detail::compiler
