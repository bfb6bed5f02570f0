#pragma once

// All that a call must find as a capture found it, for the captured program to be right.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "framework/autograd/variable/module_state.hpp"
#include "framework/compile/calls/given.hpp"
#include "framework/compile/program/program.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {

/// A Variable that the function found by itself.
class WatchedVariable {
 public:
  explicit WatchedVariable(State& state);
  WatchedVariable(WatchedVariable&&) noexcept = default;
  WatchedVariable& operator=(WatchedVariable&&) = delete;
  ~WatchedVariable();

  [[nodiscard]] Validity check() const;
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  Ref<State> state_;
  Value value_;
  Digest role_;
};

/// A module with a member or a mode that the function used, or another of its tree.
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
  /// Whether the function finds by itself what the other was given and has pinned.
  [[nodiscard]] bool finds_pin_of(const Precondition& other) const;

  /// Notes what the program's kernels write. False if other buffers overlap such memory.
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
  /// The pairs of ports that overlap, and the ports that overlap captured memory.
  using Aliases = std::pair<std::size_t, std::size_t>;

  /// Nothing if any of them is written: steps are reordered on the ground that none is.
  [[nodiscard]] std::optional<Aliases> aliases_at(
      FunctionRef<const Tensor*(std::size_t given)> shared_tensor) const;
  [[nodiscard]] bool repeats_gradient_owner(const Given& given) const;

  // Of the captured buffers: ascending and apart.
  std::vector<Range> written_;
  std::vector<Range> only_read_;
  std::vector<PortRange> ports_;
  /// With others, a real run would find other buffers, and so could not be compared.
  std::optional<Aliases> aliases_;
};

}  // namespace ember::detail::compiler
