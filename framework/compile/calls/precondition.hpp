#pragma once

// All that a call must find as a capture found it, for the captured program to be right.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "framework/autograd/variable/module_state.hpp"
#include "framework/compile/calls/given.hpp"
#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

/// A Variable that the function found by itself.
class WatchedVariable {
 public:
  explicit WatchedVariable(State& state);
  WatchedVariable(WatchedVariable&&) noexcept = default;
  WatchedVariable& operator=(WatchedVariable&&) = delete;
  ~WatchedVariable();

  [[nodiscard]] Validity check() const;

 private:
  Ref<State> state_;
  Value value_;
  Digest role_;
};

/// A module with a member or a mode that the function used, or one above such a module.
struct WatchedModule {
  struct Member {
    const State* state;
    bool is_used;  ///< else it matters only whether it is defined
  };

  [[nodiscard]] Validity check() const;

  std::shared_ptr<ModuleState> module;
  std::size_t revision;
  std::vector<Member> members;
  std::optional<bool> training;
};

/// A function that is given a Variable may also have captured it, and one capture cannot tell which
/// of the two it used. So the program holds only for that very one, until another agrees.
struct Pin {
  std::size_t given;
  Tensor tensor;
  Ref<State> state;  ///< if it has a gradient; it is the `state_given`th
  std::size_t state_given = 0;
};

class Precondition {
 public:
  /// Takes what `Given::start` returned, and adds the gradients to `given`.
  [[nodiscard]] Validity check(Digest start_of_call, Given& given) const;

  /// These take a call that passed `check`.
  [[nodiscard]] bool holds_pins(const Given& given) const;
  /// Drops the pins that the other, of a capture of the same program, does not share.
  void keep_common_pins(const Precondition& other);

  /// Notes what the program's kernels write. False if its captured buffers overlap such memory.
  [[nodiscard]] bool note_buffers(const Program& program);

  Digest start;
  std::vector<WatchedVariable> variables;
  std::vector<WatchedModule> modules;
  std::vector<std::function<Validity()>> conditions;
  std::vector<std::pair<Outsider, Digest>> prior_gradients;
  std::vector<Outsider> gradient_owners;
  std::vector<Tie> ties;
  std::vector<Pin> pins;

 private:
  using Range = std::pair<std::uintptr_t, std::uintptr_t>;
  struct PortRange {
    std::size_t given;
    std::int64_t bytes;
    bool is_written;
  };

  [[nodiscard]] bool overlaps_written(Range range) const;
  /// Steps are reordered on the ground that a buffer that is written is no other.
  [[nodiscard]] bool has_aliases(const Given& given) const;
  [[nodiscard]] bool repeats_gradient_owner(const Given& given) const;

  std::vector<Range> written_;  ///< of the captured buffers, ascending
  std::vector<Range> only_read_;
  std::vector<PortRange> ports_;
};

}  // namespace ember::detail::compiler
