#include "framework/ops/spatial.hpp"

#include "framework/core/fail.hpp"

namespace ember::detail {

Spatial per_axis(const char* operation, const char* name, const Spatial& option, int axes,
                 std::int64_t minimum) {
  if (option.size() != 1 && option.size() != axes) {
    fail("{}: {} is {}; expected one number, or one for each of the {} spatial dimensions",
         operation, name, option, axes);
  }
  Spatial numbers;
  for (int axis = 0; axis < axes; ++axis) {
    numbers.push_back(option[option.size() == 1 ? 0 : axis]);
    if (numbers[axis] < minimum) {
      fail("{}: {} is {}; expected at least {}", operation, name, option, minimum);
    }
  }
  return numbers;
}

void check_spatial_rank(const char* operation, const Shape& input, int axes) {
  if (input.size() != axes + 1 && input.size() != axes + 2) {
    fail("{}: the input has shape {}; expected {} dimensions, or {} with a batch", operation, input,
         axes + 1, axes + 2);
  }
}

}  // namespace ember::detail
