#include "framework/compile/calls/replay.hpp"

#include <algorithm>
#include <cstring>

#include "framework/compile/passes/passes.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail::compiler {
namespace {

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
  hoist_uploads(*program);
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
      known_(*program_),
      graph_(GraphLauncher::make(*program_, plan_)),
      arena_addresses_(plan_.arenas.size()),
      result_addresses_(plan_.results.size()) {
  for (Buffer& buffer : program_->buffers) {
    if (buffer.kind == Buffer::Kind::port) ports_.push_back(&buffer);
  }
}

std::optional<Variables> Replay::run(const Given& given, Arenas& arenas) {
  const ProfileRegion profiled("replay");
  const Finally released{[this] { release(); }};
  for (Buffer* const port : ports_) {
    const Tensor& tensor = *given.tensors[port->given].tensor;
    port->place(Ref<Storage>::share(&tensor.storage()), tensor.address() - tensor.storage().data());
  }
  known_.enter();
  if (!effects_.replaces_after_guard) effects_.drop_gradients(given);
  place_temporaries(arenas);
  if (!setup_.refresh() || !passes_guards()) return {};
  if (effects_.replaces_after_guard) effects_.drop_gradients(given);
  effects_.bump_versions(given);
  for (std::size_t i = 0; i < program_->steps.size(); ++i) {
    if (i == next_) (void)advance();
    program_->steps[i]->commit();
  }
  allocate_results(SIZE_MAX);  // that nothing writes
  known_.leave();
  return effects_.finish(*program_, given);
}

bool Replay::is_graph_next() const {
  return graph_ && next_ == graph_->first() && graph_->is_ready();
}

bool Replay::advance() {
  if (is_graph_next()) {
    allocate_results(graph_->end() - 1);
    if (graph_->launch()) {
      next_ = graph_->end();
      return true;
    }
  }
  allocate_results(next_);
  Step& step = *program_->steps[next_];
  const ProfileOperation profiled(step.operation.empty() ? step.kernel : step.operation);
  for (const Feed& feed : step.feeds) std::memcpy(feed.to, feed.from, feed.bytes);
  if (!step.run()) return false;
  ++next_;
  return true;
}

bool Replay::passes_guards() {
  bool passes = false;
  const Finally undone{[&] {
    while (!passes && next_ > 0) program_->steps[--next_]->undo();
  }};
  const auto has_passed = [this] {
    return next_ >= guarded_ || (graph_ && guarded_ <= graph_->end() && is_graph_next());
  };
  do passes = has_passed();
  while (!passes && advance());
  return passes;
}

void Replay::place_temporaries(Arenas& arenas) {
  for (std::size_t i = 0; i < plan_.arenas.size(); ++i) {
    const Block& block = plan_.arenas[i];
    const auto is_here = [&](const Ref<Storage>& arena) { return arena->device() == block.device; };
    auto arena = std::ranges::find_if(arenas, is_here);
    if (arena == arenas.end() || (*arena)->bytes() < block.bytes) {
      std::erase_if(arenas, is_here);
      arena = arenas.insert(arenas.end(), Storage::allocate(block.bytes, block.device));
      arena_addresses_[i] = nullptr;  // a real run came between, so results have moved as well
    }
    std::byte* const memory = (*arena)->data();
    if (std::exchange(arena_addresses_[i], memory) == memory) continue;
    block.point_tenants(memory);
    drop_graph();
  }
}

void Replay::drop_graph() {
  if (graph_) graph_->reset();
}

void Replay::allocate_results(std::size_t step) {
  std::size_t end = allocated_;
  while (end < plan_.results.size() && plan_.results[end].first_step <= step) ++end;
  // For the graph's sake, those whose last place is free take it before any other can.
  for (std::size_t i = allocated_; graph_ && i < end; ++i) {
    const Block& block = plan_.results[i];
    allocator_for(block.device).prefer(result_addresses_[i], static_cast<std::size_t>(block.bytes));
    Ref<Storage> memory = Storage::allocate(block.bytes, block.device);
    if (memory->data() == result_addresses_[i]) block.result->place(std::move(memory));
  }
  for (; allocated_ < end; ++allocated_) {
    const Block& block = plan_.results[allocated_];
    if (!block.result->memory) block.result->place(Storage::allocate(block.bytes, block.device));
    result_addresses_[allocated_] = block.result->memory->data();
    block.point_tenants(block.result->memory->data());
  }
}

void Replay::release() {
  for (Buffer* const port : ports_) port->place({});
  for (const Block& block : plan_.results) block.result->place({});
  next_ = 0;
  allocated_ = 0;
}

std::int64_t Replay::planned_bytes() const {
  std::int64_t total = 0;
  for (const Block& block : plan_.arenas) total += block.bytes;
  return total;
}

}  // namespace ember::detail::compiler
