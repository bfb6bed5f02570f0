#pragma once

#include <functional>
#include <vector>

#include "framework/io/checkpoint/load_plan.hpp"
#include "framework/io/parts.hpp"

namespace ember::detail {

/// The steps of loading one part.
struct PartAccess {
  [[nodiscard]] static Loading loading(const io::Part& part);
  /// What restores the object to how it is now.
  [[nodiscard]] static std::function<void()> snapshot(const io::Part& part);
  [[nodiscard]] static LoadPlan plan(const io::Part& part, const StateDict& state,
                                     const TensorSource& source);
};

/// Loads several parts, all or none.
///
/// It checks modules, optimizers and Variables first. Then it loads users' own types and plain
/// values, which it rolls back unless `commit` is called. All else is left to the plan, which is
/// made last, since it may depend on those.
class Unpacking {
 public:
  Unpacking(const io::Parts& parts, StateDict state, const TensorSource& source);
  Unpacking(const Unpacking&) = delete;
  Unpacking& operator=(const Unpacking&) = delete;
  ~Unpacking() { roll_back(); }

  /// Its copies have the keys of the whole state.
  [[nodiscard]] LoadPlan& plan() { return plan_; }
  /// Keeps what was loaded so far.
  void commit() { undos_.clear(); }

 private:
  void roll_back() noexcept;

  std::vector<std::function<void()>> undos_;
  LoadPlan plan_;
};

/// The key of a part's entry in the whole state.
[[nodiscard]] std::string key_in(const io::Part& part, const std::string& key);
/// Refuses a name that is empty, has a dot or is repeated.
void check_names(const io::Parts& parts);

/// A value with a shape and dtype, and no elements of its own.
[[nodiscard]] Variable stand_in(const Shape& shape, DType dtype);

}  // namespace ember::detail
