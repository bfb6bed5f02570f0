#pragma once

// Finding the bin that a value falls in, and counting by bin.

#include <cstdint>
#include <optional>

#include "framework/autograd/operand.hpp"

namespace ember {

/// Where a value goes among those that equal it.
enum class SearchSide : std::uint8_t { left, right };

/// The options of `searchsorted`.
struct SearchsortedOptions {
  bool out_int32 = false;  ///< the result is int32, not int64
  bool right = false;      ///< the same as `SearchSide::right`
  std::optional<SearchSide> side = {};
  Variable sorter = {};  ///< the `argsort` of a sequence that is not sorted
  Variable out = {};
};

/// The options of `bucketize`.
struct BucketizeOptions {
  bool out_int32 = false;
  bool right = false;
  Variable out = {};
};

/// The options of `bincount`.
struct BincountOptions {
  Variable weights = {};       ///< what each element adds, in place of 1
  std::int64_t minlength = 0;  ///< the fewest bins
};

/// The options of `histc`. If `min` equals `max`, the range is that of the input.
struct HistcOptions {
  std::int64_t bins = 100;
  double min = 0;
  double max = 0;
  Variable out = {};
};

/// For each of `input`, how many elements of its row of `sorted_sequence` are less, or with `right`
/// not greater. The two agree in all but their last extent, unless the sequence is 1-D. NaN goes
/// to the end.
Variable searchsorted(const Variable& sorted_sequence, Operand input,
                      const SearchsortedOptions& options = {});
/// `searchsorted` in the 1-D `boundaries`.
Variable bucketize(Operand input, const Variable& boundaries, const BucketizeOptions& options = {});

/// How often each number from 0 to the largest occurs in the 1-D integers of `input`. The counts
/// are int64, and sums of weights float32 if those are, else float64. It waits for its device.
[[nodiscard]] Variable bincount(const Variable& input, const BincountOptions& options = {});
/// The counts in bins of equal width, in the dtype of `input`. The last bin includes `max`. NaN and
/// elements outside the range are left out.
Variable histc(const Variable& input, const HistcOptions& options = {});

}  // namespace ember
