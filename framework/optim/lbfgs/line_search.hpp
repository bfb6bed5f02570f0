#pragma once

#include <cstdint>

#include "framework/autograd/variable.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// What a function gives at `length` times a direction from where a search starts.
struct LinePoint {
  double length;
  double loss;
  double slope;  ///< the gradient's product with the direction
  Variable gradient;
};

struct WolfeSearch {
  LinePoint start;  ///< at length 0, with a negative slope
  double first_length;
  double direction_norm;    ///< its largest magnitude
  std::int64_t max_trials;  ///< after the one at `first_length`
};

/// A point where the loss has fallen enough and the slope has flattened: the strong Wolfe
/// conditions. If the trials run out, it is the lower end of the interval that was left.
[[nodiscard]] LinePoint search_strong_wolfe(const WolfeSearch& search,
                                            FunctionRef<LinePoint(double length)> evaluate);

}  // namespace ember::detail
