#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "framework/compile/calls/effects.hpp"
#include "framework/compile/calls/graph_launcher.hpp"
#include "framework/compile/calls/setup.hpp"
#include "framework/compile/passes/memory_plan.hpp"

namespace ember::detail::compiler {

/// The memory of temporaries, which all programs of a function share: a block for each device.
using Arenas = std::vector<Ref<Storage>>;

/// A program that has been through the passes.
class Replay {
 public:
  /// Runs the passes. Null if a guard that fails could not be recovered from.
  [[nodiscard]] static std::unique_ptr<Replay> make(std::unique_ptr<Program> program,
                                                    Effects effects, bool exact);
  Replay(std::unique_ptr<Program> program, Effects effects);

  /// Nothing if a guard fails, and then all is as it was before the call.
  [[nodiscard]] std::optional<Variables> run(const Given& given, Arenas& arenas);

  /// Gives up what a GPU's graph holds, for a real run.
  void drop_graph();

  [[nodiscard]] std::int64_t planned_bytes() const;
  [[nodiscard]] std::int64_t graph_bytes() const { return graph_ ? graph_->bytes() : 0; }
  [[nodiscard]] std::int64_t packed_bytes() const { return setup_.bytes(); }
  /// A line for each step, and one for the memory.
  [[nodiscard]] std::string listing() const;

 private:
  void place_temporaries(Arenas& arenas);
  /// Those that this step or an earlier one needs.
  void allocate_results(std::size_t step);
  [[nodiscard]] bool is_graph_next() const;
  /// Runs the next step, or the graph that starts with it. False if it is a guard that fails.
  [[nodiscard]] bool advance();
  [[nodiscard]] bool passes_guards();
  void release();

  std::unique_ptr<Program> program_;
  Effects effects_;
  std::size_t guarded_;
  MemoryPlan plan_;
  Setup setup_;
  KnownBoundary known_;
  std::unique_ptr<GraphLauncher> graph_;
  std::vector<Buffer*> ports_;
  std::vector<const std::byte*> arena_addresses_;
  std::vector<const std::byte*> result_addresses_;
  std::size_t next_ = 0;       ///< of the steps, in this call
  std::size_t allocated_ = 0;  ///< of the results, in this call
};

}  // namespace ember::detail::compiler
