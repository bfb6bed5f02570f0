#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "framework/compile/program/operands.hpp"

namespace ember::detail::compiler {

/// An argument that an earlier step works out on the host, such as the state for a draw.
struct Feed {
  const void* from;
  void* to;
  std::size_t bytes;
  Tensor source;  ///< stands for the object that it comes from
};

/// One kernel call of a program, or one action on the host.
class Step {
 public:
  /// What can be done about its writes when a later guard fails.
  enum class Undo : std::uint8_t { by_backup, by_itself, impossible };

  explicit Step(std::string kernel_name) : kernel(std::move(kernel_name)) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// Shows what it reads before what it writes.
  virtual void visit(OperandVisitor& visitor) = 0;
  /// Is called once, when its tensors are final.
  virtual void prepare() {}
  /// As in `PreparedKernel`.
  virtual void pack() {}
  /// False if it is a guard and the data are unlike those that were captured.
  [[nodiscard]] virtual bool run() = 0;
  virtual void undo() {}
  /// Is called after `run`, once no guard can undo it.
  virtual void commit() {}

  [[nodiscard]] virtual std::int64_t packed_bytes() const { return 0; }

  std::string kernel;
  std::string operation;  ///< that called it; may be empty
  std::vector<Feed> feeds;
  bool is_guard = false;
  bool is_backup = false;  ///< it runs only so that it can `undo`
  bool packs = false;      ///< it has a constant weight to `pack`
  Undo undoing = Undo::by_backup;
};

using Steps = std::vector<std::unique_ptr<Step>>;

/// Null if it is another kind of step, or none.
template <class Kind>
[[nodiscard]] Kind* as(const std::unique_ptr<Step>& step) {
  return dynamic_cast<Kind*>(step.get());
}

}  // namespace ember::detail::compiler
