#include <fmt/core.h>

#include "framework/compile/calls/replay.hpp"
#include "framework/core/profiler/size_text.hpp"

namespace ember::detail::compiler {

std::string Replay::listing() const {
  std::string text;
  for (const auto& step : program_->steps) {
    std::string shapes;
    int outputs = 0;
    for (const Use& use : program_->uses(*step)) {
      if (!use.writes() || use.buffer->kind == Buffer::Kind::host || outputs++ > 0) continue;
      shapes = fmt::format("{} {}", to_string(use.tensor->dtype()), to_string(use.tensor->shape()));
    }
    if (step->is_guard) shapes = "guard";
    std::string line = fmt::format("  {:<36} {:<28} {}", step->kernel, shapes, step->operation);
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + '\n';
  }
  if (graph_) text += "  " + graph_->description() + '\n';
  std::int64_t results = 0;
  for (const Block& block : plan_.results) results += block.bytes;
  return text + fmt::format("  {} planned, {} of results, {} of packed weights and constants",
                            size_text(planned_bytes()), size_text(results),
                            size_text(packed_bytes()));
}

}  // namespace ember::detail::compiler
