#include "framework/testing/assert_close.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>

#include "framework/core/fail.hpp"
#include "framework/testing/checks/elements.hpp"

namespace ember {

using namespace detail;

namespace {

struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

/// For elements of magnitude 1.
Tolerance tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return {1e-3, 1e-3};
    case DType::bfloat16: return {1.6e-2, 8e-3};
    case DType::float32: return {1.3e-6, 1e-5};
    case DType::float64: return {1e-7, 1e-7};
    default: return {};
  }
}

/// A median of distinct values, so that neither one huge element nor a mask of many excuses errors
/// in the others.
template <class T>
double typical_magnitude(const std::vector<T>& values) {
  std::vector<double> magnitudes;
  for (const T value : values) {
    if (std::isfinite(value)) magnitudes.push_back(std::abs(convert<double>(value)));
  }
  std::ranges::sort(magnitudes);
  magnitudes.erase(std::ranges::unique(magnitudes).begin(), magnitudes.end());
  if (magnitudes.empty() || magnitudes.back() == 0) return 1;
  const double median = magnitudes[(magnitudes.size() - 1) / 2];
  return median > 0 ? median : std::min(magnitudes[1], 1.0);
}

/// Exact where the two are too large for a double to tell apart.
double distance(std::int64_t a, std::int64_t b) {
  return static_cast<double>(static_cast<std::uint64_t>(std::max(a, b)) -
                             static_cast<std::uint64_t>(std::min(a, b)));
}

double distance(double a, double b) { return std::abs(a - b); }

template <class T>
CloseReport compare(const Variable& actual, const Variable& expected, const CloseOptions& options) {
  const std::vector<T> got = elements_of<T>(actual);
  const std::vector<T> wanted = elements_of<T>(expected);
  const Tolerance usual = std::ranges::max(
      {tolerance_of(actual.dtype()), tolerance_of(expected.dtype())}, {}, &Tolerance::rtol);
  const double rtol = options.rtol.value_or(usual.rtol);
  const double atol = options.atol ? *options.atol : usual.atol * typical_magnitude(wanted);
  const auto allowed = [&](T value) { return atol + rtol * std::abs(convert<double>(value)); };

  std::int64_t mismatches = 0;
  std::int64_t worst = 0;
  double worst_excess = 0;
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] == wanted[i]) continue;
    if (options.equal_nan && std::isnan(got[i]) && std::isnan(wanted[i])) continue;
    const double excess = std::isfinite(got[i]) && std::isfinite(wanted[i])
                              ? distance(got[i], wanted[i]) - allowed(wanted[i])
                              : std::numeric_limits<double>::infinity();
    if (excess <= 0) continue;
    ++mismatches;
    if (excess > worst_excess) {
      worst_excess = excess;
      worst = i;
    }
  }
  if (mismatches == 0) return {true, 0, fmt::format("all {} elements are close", got.size())};
  return {false, mismatches,
          fmt::format("{} of {} elements differ; the worst, at {}, is {} where {} was expected "
                      "(off by {:.3g}, with rtol {:.3g} and atol {:.3g})",
                      mismatches, got.size(), to_string(index_at(worst, actual.shape())),
                      got[worst], wanted[worst], distance(got[worst], wanted[worst]), rtol, atol)};
}

std::string describe(const Variable& x) {
  if (!x.defined()) return "an undefined Variable";
  return fmt::format("{} {} {}", x.is_sparse() ? "sparse" : "dense", to_string(x.dtype()),
                     to_string(x.shape()));
}

bool are_alike(const Variable& a, const Variable& b, const CloseOptions& options) {
  return a.defined() && b.defined() && a.shape() == b.shape() &&
         (!options.check_dtype || a.dtype() == b.dtype()) &&
         (!options.check_layout || a.is_sparse() == b.is_sparse());
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const CloseReport& report) {
  return stream << report.message;
}

CloseReport check_close(const Variable& actual, const Variable& expected,
                        const CloseOptions& options) {
  for (const double tolerance : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (!std::isfinite(tolerance) || tolerance < 0)
      fail("check_close: rtol and atol must be finite and not negative, but one is {}", tolerance);
  }
  if (!are_alike(actual, expected, options))
    return {false, 0, fmt::format("expected {}, but got {}", describe(expected), describe(actual))};
  return is_floating(actual.dtype()) || is_floating(expected.dtype())
             ? compare<double>(actual, expected, options)
             : compare<std::int64_t>(actual, expected, options);
}

void assert_close(const Variable& actual, const Variable& expected, const CloseOptions& options) {
  if (const CloseReport report = check_close(actual, expected, options); !report)
    fail("assert_close: {}", report.message);
}

}  // namespace ember
