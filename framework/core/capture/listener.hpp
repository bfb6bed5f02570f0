#pragma once

// How `compile` learns what a function does. While it captures, every kernel call goes to its back
// end, and whatever reads or changes state on the host reports here.

#include <cstdint>
#include <functional>
#include <utility>

#include "framework/core/capture/capturing.hpp"

namespace ember {
struct RandomState;
}

namespace ember::detail {

class Backend;
class Storage;
struct ModuleState;

/// Whether a captured program may run now. One that has expired never will again.
enum class Validity : std::uint8_t { valid, unsuitable, expired };

/// Work on the host that a replay repeats. Actions on one object keep their order.
struct HostAction {
  const char* name;
  const void* object;
  /// Leaves in `value` the `RandomState` or `UpdateRule` that kernels or `undo` need, if any.
  std::function<void(void* value)> run;
  /// Is given the same value. It is empty if the action cannot be undone.
  std::function<void(const void* value)> undo = {};
};

class CaptureListener {
 public:
  /// A back end that runs the kernels of `real`, and logs them.
  [[nodiscard]] virtual Backend& backend(Backend& real) = 0;

  virtual void on_created(const Storage& storage) = 0;
  virtual void on_destroyed(const Storage& storage) noexcept = 0;
  virtual void on_variable(State& state) = 0;
  /// The gradient is about to be replaced, or else to be read or added to.
  virtual void on_grad(State& state, bool replaces) = 0;
  /// The mode is about to be read or set.
  virtual void on_mode(ModuleState& module) = 0;

  /// Objects that the function makes itself are no state.
  virtual void add_local(const void* object) = 0;
  [[nodiscard]] virtual bool is_local(const void* object) const = 0;

  /// The action was just taken. A later capture must give the same `argument`.
  virtual void log(HostAction action, std::uint64_t argument = 0) = 0;
  /// The same for one that gives kernels the state for a draw, which was `drawn` this time.
  virtual void log_draw(HostAction action, const RandomState& drawn,
                        std::uint64_t argument = 0) = 0;
  /// The same for one that gives its rule to the next update that has none yet.
  virtual void log_rule(HostAction action) = 0;
  /// Whether an action of this name has been logged.
  [[nodiscard]] virtual bool has_logged(const char* name) const = 0;

  /// The program is right only for calls that start with this condition valid.
  virtual void require(std::function<Validity()> condition) = 0;
  /// The function sets something up that later calls will find, so this one only warms it up.
  virtual void discard() = 0;
  /// It cannot be replayed. `cause` goes on from "the function".
  virtual void refuse(const char* cause) = 0;

 protected:
  ~CaptureListener() = default;
};

/// Sets the listener until the end of the scope. By default it pauses a capture.
class [[nodiscard]] CaptureScope {
 public:
  explicit CaptureScope(CaptureListener* listener = nullptr)
      : outer_(std::exchange(capture_listener, listener)) {}
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope() { capture_listener = outer_; }

 private:
  CaptureListener* outer_;
};

inline void refuse_capture(const char* cause) {
  if (capture_listener != nullptr) capture_listener->refuse(cause);
}

}  // namespace ember::detail
