#pragma once

#include <memory>
#include <string>
#include <vector>

#include "framework/backend/graph.hpp"
#include "framework/compile/calls/value_flow.hpp"
#include "framework/compile/passes/memory_plan.hpp"

namespace ember::detail::compiler {

/// Launches a program's longest run of steps on one GPU as a graph.
///
/// A graph has fixed addresses, so it is captured again when an input or a result has moved. One
/// that keeps moving gets a place of its own, and is copied there and back.
class GraphLauncher {
 public:
  /// Null if the program has no kernel on a GPU.
  [[nodiscard]] static std::unique_ptr<GraphLauncher> make(Program& program,
                                                           const MemoryPlan& plan);

  struct Run {
    Device device;
    std::size_t first = 0;
    std::size_t end = 0;
    std::int64_t kernels = 0;
  };
  GraphLauncher(Program& program, const MemoryPlan& plan, const Run& run);

  [[nodiscard]] std::size_t first() const { return run_.first; }
  [[nodiscard]] std::size_t end() const { return run_.end; }
  /// Whether it can take the place of its steps, which must be next. Then their guards pass.
  [[nodiscard]] bool is_ready() const;
  /// The buffers must be placed. False, with nothing done, if the steps must run as a list after
  /// all.
  [[nodiscard]] bool launch();
  /// Drops the graph and its memory. The next launch captures it, even if the last try failed.
  void reset();
  /// That the graph and the copies take.
  [[nodiscard]] std::int64_t bytes() const;

  /// For the listing.
  [[nodiscard]] std::string description() const;

 private:
  /// A port, or a result with its tenants.
  struct Binding {
    Buffer* buffer;
    const Block* block;
    bool is_read;
    bool is_written;
    const std::byte* address = nullptr;  ///< that the graph has
    std::int64_t settles_at = 0;         ///< a launch before which it must not move again
    Tensor home = {};

    void point_at(std::byte* memory) const;
    [[nodiscard]] Tensor real_bytes() const;
  };

  void follow_moves();
  [[nodiscard]] bool saves_time() const;
  void capture();
  enum class Direction : std::uint8_t { in, out };
  void copy_homes(Direction direction) const;

  Run run_;
  ValueFlow flow_;
  std::vector<Step*> actions_;
  std::vector<Step*> kernels_;
  std::vector<const Feed*> feeds_;
  std::vector<Binding> bindings_;
  std::unique_ptr<KernelGraph> graph_;
  std::int64_t launches_ = 0;
  std::string refusal_;
};

}  // namespace ember::detail::compiler
