#pragma once

// Ember's own types load in two steps: one that may refuse and changes nothing, and one that
// writes.

#include <functional>
#include <string>
#include <vector>

#include "framework/io/state_dict.hpp"

namespace ember::detail {

/// Where the elements of a state's values are. This one has them in the values themselves. Another
/// may give stand-ins, which have only the shape and dtype.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Whether tied values are yet to be compared.
  [[nodiscard]] virtual bool needs_check() const { return true; }
  /// The value with its elements.
  [[nodiscard]] virtual Variable load(const Variable& value) const { return value; }
  /// Whether two values of one shape are equal once they are converted to `dtype`.
  [[nodiscard]] virtual bool are_equal(const Tensor& a, const Tensor& b, DType dtype) const;
};

/// A load that is checked, and has yet to happen.
struct LoadPlan {
  struct Copy {
    std::string key;
    Tensor value;
    Tensor target;

    /// Where the target's rows start in the value: not at 0 if a shard is given the whole tensor.
    [[nodiscard]] std::int64_t first_row() const;
  };

  std::vector<Copy> copies;
  std::function<void()> finish = [] {};  ///< after the copies

  /// Refuses targets that share elements, but are given different values. If it is not `strict`, it
  /// only warns.
  void check_ties(const TensorSource& source, bool strict = true) const;
  /// Makes the copies, whose values have their elements, and finishes.
  void run();
};

}  // namespace ember::detail
