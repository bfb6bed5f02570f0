#pragma once

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Where an operation's kernel writes: a new tensor, or the caller's `out`. If `out` has another
/// dtype or overlaps an input, the kernel gets a new tensor, which `finish` copies there.
class Result {
 public:
  /// `out` may be undefined.
  Result(const char* operation, const Variable& out, const Shape& shape, DType dtype,
         Device device);

  /// Whether a kernel may write each element straight over the input element in its place.
  enum class InPlace : bool { no, yes };

  /// Declares an input, before `tensor` is called. An undefined one is ignored.
  void reads(const Variable& input, InPlace in_place = InPlace::no);

  /// It has any strides.
  [[nodiscard]] const Tensor& tensor();
  /// The result as a Variable, ready for `record`.
  [[nodiscard]] Variable finish();

 private:
  const char* operation_;
  const Variable& out_;
  Shape shape_;
  DType dtype_;
  Device device_;
  bool direct_ = false;
  Tensor tensor_;
};

/// For a composite operation: `value`, or `out` with `value` written to it if that is defined.
[[nodiscard]] Variable deliver(const char* operation, Variable value, const Variable& out);

}  // namespace ember::detail
