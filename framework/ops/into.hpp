#pragma once

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of an operation that has only `out`.
struct Into {
  /// Where to write the result, which is then returned. It may be any view, and may overlap an
  /// input. It must have the result's shape, and a dtype that the result can be cast to. No
  /// gradient is recorded, so arguments that need one are refused.
  Variable out = {};
};

}  // namespace ember
