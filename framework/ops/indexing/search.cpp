#include "framework/ops/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

Variable elements_below(V sorted, V values, bool or_equal) {
  const Tensor wanted = contiguous(value_of(values).tensor);
  const Tensor counts = wanted.empty_like(DType::int64);
  backend_for(wanted).count_below(contiguous(value_of(sorted).tensor), wanted, or_equal, counts);
  return Variable(counts);
}

/// The arguments are checked. It compares in the dtype that `<` would.
Variable insertion_points(const char* operation, V sequence, Operand& input,
                          const BucketizeOptions& options) {
  const ProfileOperation profiled(operation);
  Operand bounds = sequence;
  const DType common = common_dtype(operation, std::array{&bounds, &input});
  const DType given = is_floating(common) ? common : DType::int64;
  const auto prepared = [given](V x) { return x.detach().to(given).to(widened(given)); };
  const Variable values =
      input.is_number() ? full({}, input.number(), {given, sequence.device()}) : input.variable();
  check_same_device(operation, value_of(sequence).tensor, dense(operation, values));
  const std::int64_t length = sequence.size(-1);
  if (options.out_int32 && length > INT32_MAX)
    fail("{}: positions among {} elements do not fit in int32", operation, length);

  const Variable sorted = prepared(sequence);
  const Variable wanted = prepared(values.dim() == 0 ? flatten(values) : values);
  Variable points = elements_below(sorted, wanted, options.right);
  if (is_floating(
          given)) {  // NaN is neither below nor above anything, so nothing is above infinity
    constexpr double infinity = std::numeric_limits<double>::infinity();
    points.masked_fill_(options.right ? logical_not(wanted < infinity) : isnan(wanted), length);
  }
  points = reshape(points, values.shape()).to(options.out_int32 ? DType::int32 : DType::int64);
  return deliver(operation, points, options.out);
}

/// The sums of `weights`, or else the counts, of flat and checked bin numbers.
Variable sums_by_bin(const char* operation, V bins, std::int64_t count, V weights = {}) {
  const Variable terms =
      weights.defined() ? weights : expand(full({}, 1, {.device = bins.device()}), bins.shape());
  const Variable start = with_error_context(operation, [&] {
    return Variable(filled({}, 0, terms.dtype(), bins.device()).expand({count}));
  });
  return IndexedElements{0, bins}.added(operation, start, terms);
}

/// The bounds of a histogram of flat floats, as 0-d Variables.
std::pair<Variable, Variable> histogram_range(V x, const HistcOptions& options) {
  if (!std::isfinite(options.min) || !std::isfinite(options.max) || options.min > options.max) {
    fail("histc: min and max must be finite and in order, but are {} and {}", options.min,
         options.max);
  }
  const bool from_input = options.min == options.max && x.numel() > 0;
  const Variable low = from_input ? amin(x) : full({}, options.min, like(x, {}));
  const Variable high = from_input ? amax(x) : full({}, options.max, like(x, {}));
  if (from_input && !holds(logical_and(isfinite(low), isfinite(high))))
    fail("histc: the range of the input is not finite; give min and max");
  const Variable margin = (low == high).to(x.dtype());
  return {low - margin, high + margin};
}

}  // namespace

Variable searchsorted(const Variable& sorted_sequence, Operand input,
                      const SearchsortedOptions& options) {
  const char* const operation = "searchsorted";
  const Shape& shape = dense(operation, sorted_sequence).shape();
  if (shape.empty()) fail("searchsorted: the sequence must have a dimension, but is 0-d");
  const Shape wanted = input.is_number() ? Shape{} : dense(operation, input.variable()).shape();
  const int last = shape.size() - 1;
  if (last > 0 &&
      (wanted.size() != shape.size() || wanted.slice(0, last) != shape.slice(0, last))) {
    fail(
        "searchsorted: an input of shape {} must agree with the sequence's {} in all but the last "
        "extent",
        wanted, shape);
  }
  if (options.right && options.side == SearchSide::left)
    fail("searchsorted: side is left, but right is set");
  Variable sorted = sorted_sequence.detach();
  if (options.sorter.defined()) {
    if (dense(operation, options.sorter).shape() != shape) {
      fail("searchsorted: the sorter must have the sequence's shape {}, but has {}", shape,
           options.sorter.shape());
    }
    sorted = IndexedElements{last, checked_indices(operation, options.sorter, sorted, last)}.read(
        operation, sorted);
  }
  const bool right = options.right || options.side == SearchSide::right;
  return insertion_points(operation, sorted, input, {options.out_int32, right, options.out});
}

Variable bucketize(Operand input, const Variable& boundaries, const BucketizeOptions& options) {
  if (dense("bucketize", boundaries).dim() != 1)
    fail("bucketize: the boundaries must be 1-D, but have shape {}", boundaries.shape());
  if (!input.is_number()) (void)dense("bucketize", input.variable());
  return insertion_points("bucketize", boundaries, input, options);
}

Variable bincount(const Variable& input, const BincountOptions& options) {
  const char* const operation = "bincount";
  const ProfileOperation profiled(operation);
  if (dense(operation, input).dim() != 1)
    fail("bincount: the input must be 1-D, but has shape {}", input.shape());
  if (options.minlength < 0)
    fail("bincount: minlength must be 0 or more, but is {}", options.minlength);
  const Variable bins =
      flat_indices(operation, "the input's elements",
                   input.dtype() == DType::uint8 ? input.to(DType::int64) : input);
  Variable weights = options.weights;
  if (weights.defined()) {
    check_same_device(operation, value_of(bins).tensor, dense(operation, weights));
    if (weights.shape() != input.shape()) {
      fail("bincount: the weights must have the input's shape {}, but have {}", input.shape(),
           weights.shape());
    }
    if (weights.dtype() != DType::float32) weights = weights.to(DType::float64);
  }
  if (bins.numel() == 0) return sums_by_bin(operation, bins, options.minlength);

  // Where all fit in `minlength`, the size does not depend on the data.
  const Tensor& numbers = value_of(bins).tensor;
  Backend& backend = backend_for(numbers);
  std::int64_t count = options.minlength;
  if (count == 0 || backend.find_bad_index(numbers, {.high = count})) {
    if (const auto bad = backend.find_bad_index(numbers, {.high = INT64_MAX})) {
      fail("bincount: the input holds {} at position {}, but the bins count from 0", bad->value,
           bad->position);
    }
    count = read_scalar(value_of(amax(bins)).tensor).to<std::int64_t>() + 1;
  }
  return sums_by_bin(operation, bins, count, weights);
}

Variable histc(const Variable& input, const HistcOptions& options) {
  const ProfileOperation profiled("histc");
  const DType dtype = dense("histc", input).dtype();
  const std::int64_t bins = options.bins;
  if (dtype == DType::boolean) fail("histc: the input must hold numbers, but is bool");
  if (bins < 1 || bins > INT32_MAX)
    fail("histc: bins must be from 1 to {}, but is {}", INT32_MAX, bins);
  const Variable x =
      flatten(input.detach()).to(is_floating(dtype) ? widened(dtype) : DType::float64);
  const auto [low, high] = histogram_range(x, options);
  // What is left out goes to one more bin. The clamp also holds where the arithmetic overflows.
  const Variable inside = logical_and(x >= low, x <= high);
  const Variable scaled = where(inside, (x - low) * bins / (high - low), 0);
  const Variable bin = where(inside, clamp(scaled.to(DType::int64), 0, bins - 1), bins);
  const Variable counts = narrow(sums_by_bin("histc", bin, bins + 1), 0, 0, bins);
  return deliver("histc", counts.to(dtype), options.out);
}

}  // namespace ember
