#pragma once

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Gives a saved value that was not kept, by computing it again.
struct Recomputed : RefCounted {
  virtual ~Recomputed() = default;
  static void destroy(Recomputed* recomputed) { delete recomputed; }
  [[nodiscard]] virtual Value value() const = 0;
};

/// While one is installed on a thread, it sees each value that is saved there.
class SaveObserver {
 public:
  SaveObserver();
  SaveObserver(const SaveObserver&) = delete;
  SaveObserver& operator=(const SaveObserver&) = delete;
  virtual ~SaveObserver();

  /// What to keep in place of the value, or null to keep the value.
  [[nodiscard]] virtual Ref<Recomputed> observe(const Value& value) = 0;

 private:
  SaveObserver* outer_;
};

/// A Variable that a rule needs: its value, the version of that, and its place on the tape.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Variable& variable);
  /// A result of the node that will hold this. It keeps no edge, which would be a cycle.
  Saved(const Variable& result, int output);

  /// Throws if the value has been overwritten since.
  [[nodiscard]] Variable restore(Node& holder) const;

 private:
  void keep(const Value& value);

  Value value_;
  Ref<Recomputed> recomputed_;
  std::uint64_t version_ = 0;
  Edge edge_;
  bool is_own_result_ = false;
};

}  // namespace ember::detail
