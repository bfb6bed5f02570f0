#pragma once

// Comparison of Variables, for any test framework.

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "framework/autograd/variable.hpp"

namespace ember {

/// An element matches if `|actual - expected| <= atol + rtol * |expected|`. The defaults follow the
/// coarser of the two dtypes, and are 0 for integers.
struct CloseOptions {
  std::optional<double> rtol = {};
  /// By default it is proportional to the median of the expected elements' distinct magnitudes.
  std::optional<double> atol = {};
  bool equal_nan = false;    ///< NaN matches NaN
  bool check_dtype = true;   ///< the dtypes must agree
  bool check_layout = true;  ///< both must be dense, or both sparse
};

/// What `check_close` found. It converts to bool and prints.
struct [[nodiscard]] CloseReport {
  bool close = false;
  std::int64_t mismatches = 0;
  std::string message;  ///< the count of mismatches and the worst one

  [[nodiscard]] bool passed() const { return close; }
  explicit operator bool() const { return close; }
};

/// Prints its message.
std::ostream& operator<<(std::ostream& stream, const CloseReport& report);

/// Compares two Variables of one shape, on any devices. Sparse ones count as their dense equals.
CloseReport check_close(const Variable& actual, const Variable& expected,
                        const CloseOptions& options = {});

/// Throws an `Error` with the report of `check_close`, unless it passes.
void assert_close(const Variable& actual, const Variable& expected,
                  const CloseOptions& options = {});

}  // namespace ember
