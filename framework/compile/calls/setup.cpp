#include "framework/compile/calls/setup.hpp"

#include "framework/compile/passes/dataflow.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail::compiler {

Setup::Setup(Program& program) : program_(program) {
  ByBuffer<bool> is_source(program);
  const auto add_sources_of = [&](Step& step) {
    for (const Use& use : program.uses(step)) {
      if (use.buffer->is_steady && !std::exchange(is_source[use.buffer], true))
        sources_.push_back(use.buffer);
    }
  };
  for (const auto& step : program.setup) add_sources_of(*step);
  for (const auto& step : program.steps) {
    if (step->packs) add_sources_of(*step);
  }
}

bool Setup::refresh() {
  for (Buffer* const source : sources_) {
    const std::uint64_t version = source->memory->version();
    if (std::exchange(source->version, version) != version || source->memory->has_writers())
      is_complete_ = false;
  }
  if (!is_complete_) is_complete_ = run();
  return is_complete_;
}

bool Setup::run() {
  const ProfileOperation profiled("pack");
  const ByBuffer<Users> users = users_of(program_, program_.setup);
  for (std::size_t i = 0; i < program_.setup.size(); ++i) {
    const std::vector<Use> uses = program_.uses(*program_.setup[i]);
    for (const Use& use : uses) {
      if (!use.buffer->memory)
        use.buffer->place(Storage::allocate(use.buffer->bytes(), use.tensor->device()));
    }
    if (!program_.setup[i]->run()) return false;
    for (const Use& use : uses) {
      if (use.buffer->kind == Buffer::Kind::temporary && users[use.buffer].last == i)
        use.buffer->place({});
    }
  }
  for (const auto& step : program_.steps) step->pack();
  return true;
}

std::int64_t Setup::bytes() const {
  std::int64_t total = 0;
  for (const auto& step : program_.steps) total += step->packed_bytes();
  for (const Buffer& buffer : program_.buffers)
    total += buffer.kind == Buffer::Kind::constant ? buffer.bytes() : 0;
  return total;
}

}  // namespace ember::detail::compiler
