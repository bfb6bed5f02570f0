#include "framework/compile/calls/graph_launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/program/kernel_steps.hpp"
#include "framework/core/error.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail::compiler {
namespace {

/// What moves twice within this many launches is copied from then on.
constexpr std::int64_t settling_launches = 64;
/// A GPU copies about this much in the time that the host takes to launch a kernel.
constexpr std::int64_t bytes_per_launch = std::int64_t{4} << 20;

bool is_action(const Program& program, Step& step) {
  return std::ranges::all_of(program.uses(step),
                             [](const Use& use) { return use.buffer->kind == Buffer::Kind::host; });
}

/// Whether the kernel may wait for the GPU, as cuSOLVER does too.
bool may_wait(const std::unique_ptr<Step>& step) {
  return (step->is_guard && !checks_indices(*step)) ||
         as<Call<&Backend::renormalise>>(step) != nullptr ||
         as<Call<&Backend::factorize>>(step) != nullptr ||
         as<Call<&Backend::solve>>(step) != nullptr;
}

/// The GPU that does all of a step's work without being waited for, or else the CPU.
Device sole_gpu(const Program& program, const std::unique_ptr<Step>& step) {
  if (may_wait(step)) return {};
  std::optional<Device> device;
  for (const Use& use : program.uses(*step)) {
    if (use.buffer->kind == Buffer::Kind::host) continue;
    if (device.value_or(use.tensor->device()) != use.tensor->device()) return {};
    device = use.tensor->device();
  }
  return device.value_or(Device());
}

}  // namespace

std::unique_ptr<GraphLauncher> GraphLauncher::make(Program& program, const MemoryPlan& plan) {
  const auto is_on_gpu = [](const Buffer& buffer) { return buffer.stand_in->device().is_cuda(); };
  if (std::ranges::none_of(program.buffers, is_on_gpu)) return nullptr;
  Run longest;
  Run run;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    if (is_action(program, *program.steps[i])) continue;
    const Device device = sole_gpu(program, program.steps[i]);
    if (device != run.device) run = {device, i};
    run.end = i + 1;
    if (device.is_cuda() && ++run.kernels > longest.kernels) longest = run;
  }
  return longest.kernels > 0 ? std::make_unique<GraphLauncher>(program, plan, longest) : nullptr;
}

GraphLauncher::GraphLauncher(Program& program, const MemoryPlan& plan, const Run& run)
    : run_(run), flow_(program, std::span(program.steps).subspan(run.first, run.end - run.first)) {
  const bool may_be_undone = guarded_steps(program.steps) > run.end;
  ByBuffer<bool> is_used(program);
  ByBuffer<bool> is_written(program);
  for (std::size_t i = run.first; i < run.end; ++i) {
    Step& step = *program.steps[i];
    if (step.is_guard || (step.is_backup && !may_be_undone)) continue;
    (is_action(program, step) ? actions_ : kernels_).push_back(&step);
    for (const Feed& feed : step.feeds) feeds_.push_back(&feed);
    for (const Use& use : program.uses(step)) {
      is_used[use.buffer] = true;
      is_written[use.buffer] |= use.writes();
    }
  }
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::port && is_used[&buffer])
      bindings_.push_back({&buffer, nullptr, true, is_written[&buffer]});
  }
  for (const Block& block : plan.results) {
    const auto is_in_graph = [&](const Block::Tenant& tenant) { return is_used[tenant.buffer]; };
    if (is_used[block.result] || std::ranges::any_of(block.tenants, is_in_graph))
      bindings_.push_back({block.result, &block, block.first_step < run.first, true});
  }
}

void GraphLauncher::Binding::point_at(std::byte* memory) const {
  buffer->stand_in->point_at(memory);
  if (block != nullptr) block->point_tenants(memory);
}

Tensor GraphLauncher::Binding::real_bytes() const {
  Layout layout = Layout::contiguous({buffer->bytes()});
  layout.offset = buffer->origin;
  return {buffer->memory, DType::uint8, layout};
}

bool GraphLauncher::is_ready() const {
  // A Profiler is shown each operation.
  return refusal_.empty() && __atomic_load_n(&profiling, __ATOMIC_RELAXED) % 2 == 0 &&
         flow_.proves_guards();
}

void GraphLauncher::reset() {
  graph_.reset();
  refusal_.clear();
}

std::int64_t GraphLauncher::bytes() const {
  std::int64_t total = graph_ ? graph_->bytes() : 0;
  for (const Binding& binding : bindings_)
    total += binding.home.defined() ? binding.home.numel() : 0;
  return total;
}

void GraphLauncher::follow_moves() {
  const bool was_captured = graph_ != nullptr;
  for (Binding& binding : bindings_) {
    const std::byte* const address = binding.buffer->stand_in->data();
    if (binding.home.defined() || std::exchange(binding.address, address) == address) continue;
    graph_.reset();
    if (was_captured &&
        std::exchange(binding.settles_at, launches_ + settling_launches) > launches_)
      binding.home = Tensor::empty({binding.buffer->bytes()}, DType::uint8, run_.device);
  }
}

bool GraphLauncher::saves_time() const {
  std::int64_t bytes = 0;
  for (const Binding& binding : bindings_) {
    const int copies = (binding.is_read ? 1 : 0) + (binding.is_written ? 1 : 0);
    if (binding.home.defined()) bytes += copies * binding.home.numel();
  }
  return bytes < bytes_per_launch * std::ssize(kernels_);
}

void GraphLauncher::capture() {
  if (!saves_time()) {
    refusal_ = "a graph would save less than its copies cost";
    return;
  }
  std::vector<FedArgument> fed;
  fed.reserve(feeds_.size());
  for (const Feed* const feed : feeds_)
    fed.emplace_back(static_cast<const std::byte*>(feed->to), feed->bytes);
  for (const Binding& binding : bindings_) {
    if (binding.home.defined()) binding.point_at(binding.home.bytes());
  }
  flow_.rehearse([&] {
    try {
      graph_ = capture_graph(run_.device, fed, [this] {
        for (Step* const kernel : kernels_) (void)kernel->run();
      });
    } catch (const std::exception& error) {  // the list meets it again, unless it is about graphs
      refusal_ = error.what();
    }
  });
  for (const Binding& binding : bindings_)
    binding.point_at(binding.buffer->memory->data() + binding.buffer->origin);
}

void GraphLauncher::copy_homes(Direction direction) const {
  std::vector<Tensor> sources;
  std::vector<Tensor> targets;
  for (const Binding& binding : bindings_) {
    const bool is_in = direction == Direction::in;
    if (!binding.home.defined() || !(is_in ? binding.is_read : binding.is_written)) continue;
    Tensor from = binding.real_bytes();
    Tensor to = binding.home;
    const bool shares_launch =
        to.numel() < bytes_per_launch / 8 && to.numel() % 2 == 0 && from.layout().offset % 2 == 0;
    if (!is_in) std::swap(from, to);
    if (shares_launch) {
      sources.push_back(std::move(from));
      targets.push_back(std::move(to));
    } else {
      copy_into(from, to);
    }
  }
  backend_for(run_.device).copy_all(sources, targets);
}

bool GraphLauncher::launch() {
  follow_moves();
  if (!graph_) capture();
  if (!graph_) {
    for (Binding& binding : bindings_) binding.home = {};
    return false;
  }
  for (Step* const action : actions_) (void)action->run();
  for (const Feed* const feed : feeds_) std::memcpy(feed->to, feed->from, feed->bytes);
  copy_homes(Direction::in);
  graph_->launch();
  copy_homes(Direction::out);
  flow_.apply();
  ++launches_;
  return true;
}

std::string GraphLauncher::description() const {
  if (!refusal_.empty()) return "runs as a list, since " + refusal_;
  return fmt::format("{} calls ran {} of these steps as one graph", launches_, kernels_.size());
}

}  // namespace ember::detail::compiler
