#pragma once

// Builds a program from the calls of one real run. It holds no storage that the run makes, so the
// run frees and reuses memory as it always does.

#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "framework/compile/calls/given.hpp"
#include "framework/compile/program/program.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/profiler/operation_names.hpp"

namespace ember::detail::compiler {

/// A step as two captures compare it.
struct TracedStep {
  Digest call;
  Digest outcome;  ///< of a guard
  std::string operation;
};

class Recording {
 public:
  explicit Recording(Program& program) : program_(program) {}

  void on_created(const Storage& storage);
  void on_destroyed(const Storage& storage) noexcept;
  [[nodiscard]] bool is_local(const Storage& storage) const { return locals_.contains(&storage); }
  /// Whether it has become one of the storage's owners.
  [[nodiscard]] bool holds(const Storage& storage) const { return captured_.contains(&storage); }

  /// Makes what lies within this tensor part of a port, and says how it lies to the other ports.
  [[nodiscard]] std::vector<Tie> add_given(const Tensor& tensor, std::size_t given);

  /// Takes a step whose tensors are real, and moves them to stand-ins.
  void add(std::unique_ptr<Step> step, Digest outcome = {});
  /// The same for one tensor that is read, which it adds to `digest`.
  [[nodiscard]] Tensor stand_in_for(const Tensor& tensor, Digest& digest);
  [[nodiscard]] Buffer& buffer_of(const Tensor& stand_in) const {
    return program_.buffer_of(stand_in);
  }

  void add_action(HostAction action, std::uint64_t argument);
  void add_draw(HostAction action, const RandomState& drawn, std::uint64_t argument);
  void add_rule(HostAction action);

  /// Keeps the first cause.
  void refuse(const char* cause);

  std::vector<TracedStep> trace;
  std::string refusal;
  std::unordered_set<std::string> actions;  ///< their names
  bool has_guards = false;

 private:
  struct Port {
    Buffer* buffer;
    std::int64_t begin;  ///< in bytes of its storage
  };
  struct Draw {
    Feed feed;
    std::size_t step;
    bool is_used = false;
  };
  class Translator;

  [[nodiscard]] Tensor translated(const Tensor& tensor, Access access, Digest& digest);
  [[nodiscard]] Buffer& local_buffer(Buffer*& local, const Tensor& tensor, Access access,
                                     Digest& digest);
  [[nodiscard]] Feed add_host_step(HostAction action, std::uint64_t argument);

  Program& program_;
  OperationNames names_;
  std::unordered_map<const Storage*, Buffer*> locals_;
  std::unordered_map<const Storage*, std::vector<Port>> ports_;
  std::unordered_map<const Storage*, Buffer*> captured_;
  std::unordered_map<const void*, Tensor> objects_;
  std::unordered_map<std::uint64_t, std::vector<Draw>> draws_;  ///< by the digest of the state
  std::deque<Feed> rules_;
};

}  // namespace ember::detail::compiler
