#include "framework/backend/plans/window.hpp"

#include <algorithm>
#include <limits>
#include <string>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

/// Holds any sum of a few products of 64-bit numbers that are each known to fit.
__extension__ using Wide = __int128;

std::string describe(const WindowAxis& axis) {
  const std::string padding = axis.padding == axis.padding_after
                                  ? std::to_string(axis.padding)
                                  : fmt::format("{} and {}", axis.padding, axis.padding_after);
  return fmt::format("kernel {}, stride {}, padding {}, dilation {}", axis.kernel, axis.stride,
                     padding, axis.dilation);
}

/// The arithmetic of one axis, whose errors show its numbers.
class CheckedArithmetic {
 public:
  CheckedArithmetic(const char* operation, int dim, std::int64_t extent, const WindowAxis& axis)
      : operation_(operation), dim_(dim), extent_(extent), axis_(axis) {
    if (std::min({axis.kernel, axis.stride, axis.dilation}) < 1) {
      refuse("the kernel, the stride and the dilation must be at least 1");
    }
    if (std::min(axis.padding, axis.padding_after) < 0) refuse("the padding must not be negative");
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail("{}: dimension {} has extent {}, with {}: {}", operation_, dim_, extent_, describe(axis_),
         reason);
  }

  [[nodiscard]] std::int64_t narrow(Wide value) const {
    using Limits = std::numeric_limits<std::int64_t>;
    if (value > Limits::max() || value < Limits::min()) {
      refuse("its positions overflow a 64-bit integer");
    }
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] std::int64_t span() const {
    return narrow(Wide{axis_.kernel - 1} * axis_.dilation + 1);
  }

  /// The extent of `input` elements and their padding. One more stride fits as well.
  [[nodiscard]] std::int64_t padded(std::int64_t input) const {
    return narrow(Wide{input} + axis_.padding + axis_.padding_after + axis_.stride) - axis_.stride;
  }

 private:
  const char* operation_;
  int dim_;
  std::int64_t extent_;
  WindowAxis axis_;
};

}  // namespace

WindowAxis slide(const char* operation, int dim, WindowAxis axis, bool ceil_mode) {
  const CheckedArithmetic checked(operation, dim, axis.input, axis);
  const std::int64_t padded = checked.padded(axis.input);
  const std::int64_t room = padded - checked.span() + (ceil_mode ? axis.stride - 1 : 0);
  axis.output = room < 0 ? 0 : room / axis.stride + 1;
  if (ceil_mode && axis.output > 0 && axis.position(axis.output - 1) >= axis.input) --axis.output;
  if (axis.output == 0) {
    checked.refuse(fmt::format("a window spans {} elements, but the padded input has {}",
                               axis.span(), padded));
  }
  return axis;
}

WindowAxis slide_transposed(const char* operation, int dim, WindowAxis axis,
                            std::int64_t output_padding) {
  const CheckedArithmetic checked(operation, dim, axis.output, axis);
  if (axis.output < 1) checked.refuse("the extent must be at least 1");
  if (output_padding < 0 || output_padding >= std::max(axis.stride, axis.dilation)) {
    checked.refuse(fmt::format(
        "output_padding is {}; expected 0 or more, and less than the stride or the dilation",
        output_padding));
  }
  const std::int64_t padded =
      checked.narrow(Wide{axis.output - 1} * axis.stride + checked.span() + output_padding);
  axis.input = checked.narrow(Wide{padded} - axis.padding - axis.padding_after);
  if (axis.input < 1 || checked.padded(axis.input) < 1) {
    checked.refuse(fmt::format("the result would have extent {}", axis.input));
  }
  return axis;
}

WindowAxis with_same_padding(const char* operation, int dim, WindowAxis axis) {
  const CheckedArithmetic checked(operation, dim, axis.input, axis);
  if (axis.stride != 1) checked.refuse("the padding 'same' needs stride 1");
  const std::int64_t total = checked.span() - 1;
  axis.padding = total / 2;
  axis.padding_after = total - axis.padding;
  return axis;
}

}  // namespace ember::detail
