#pragma once

// Reductions. Each takes the dimensions to reduce, as `1` or `{0, 2}`; given none, it reduces all.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {
namespace detail {

/// As the first field of some options, it keeps `{1}` from meaning them where it could mean `Dims`.
struct ByName {};

}  // namespace detail

/// The options of most reductions.
struct ReduceOptions {
  detail::ByName by_name = {};
  bool keepdim = false;             ///< the reduced dimensions stay, with extent 1
  std::optional<DType> dtype = {};  ///< the input is first converted to this
  Variable out = {};
};

/// The options of `var` and `stddev`, which divide by the count less `correction`.
struct VarOptions {
  detail::ByName by_name = {};
  double correction = 1;
  bool keepdim = false;
  Variable out = {};
};

/// The options of `vector_norm`. `ord` may be infinite, and 0 counts the elements that are not 0.
struct VectorNormOptions {
  detail::ByName by_name = {};
  double ord = 2;
  bool keepdim = false;
  Variable out = {};
};

/// Some elements, and their int64 indices along a dimension.
struct ValuesAndIndices {
  Variable values = {};
  Variable indices = {};
};

/// The options of `max` and `min` along a dimension.
struct ExtremeOptions {
  bool keepdim = false;
  ValuesAndIndices out = {};  ///< either may be left undefined
};

/// The sum. Integers and bools give int64, and wrap.
Variable sum(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable sum(const Variable& input, const ReduceOptions& options = {});

/// The mean of floats.
Variable mean(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable mean(const Variable& input, const ReduceOptions& options = {});

/// The product. Integers and bools give int64, and wrap.
Variable prod(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable prod(const Variable& input, const ReduceOptions& options = {});

/// The greatest or least value. NaN wins, and equal values share the gradient.
Variable amax(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable amax(const Variable& input, const ReduceOptions& options = {});
Variable amin(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable amin(const Variable& input, const ReduceOptions& options = {});
[[nodiscard]] Variable max(const Variable& input);
[[nodiscard]] Variable min(const Variable& input);

/// The greatest or least values and where they are. NaN wins, and of equal values the first.
ValuesAndIndices max(const Variable& input, std::int64_t dim, const ExtremeOptions& options = {});
ValuesAndIndices min(const Variable& input, std::int64_t dim, const ExtremeOptions& options = {});

/// The indices of `max` or `min`. Over several dimensions, they count in row-major order.
Variable argmax(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable argmax(const Variable& input, const ReduceOptions& options = {});
Variable argmin(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable argmin(const Variable& input, const ReduceOptions& options = {});

/// Whether any element, or every element, is other than 0.
Variable any(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable any(const Variable& input, const ReduceOptions& options = {});
Variable all(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable all(const Variable& input, const ReduceOptions& options = {});

/// `log(sum(exp(input)))`, without overflow. Elements that are all `-inf` get zero gradients.
Variable logsumexp(const Variable& input, const Dims& dim, const ReduceOptions& options = {});
Variable logsumexp(const Variable& input, const ReduceOptions& options = {});

/// The variance of floats, and its root: PyTorch's `std`.
Variable var(const Variable& input, const Dims& dim, const VarOptions& options = {});
Variable var(const Variable& input, const VarOptions& options = {});
Variable stddev(const Variable& input, const Dims& dim, const VarOptions& options = {});
Variable stddev(const Variable& input, const VarOptions& options = {});

/// The norm of floats, taken as one vector.
Variable vector_norm(const Variable& input, const Dims& dim, const VectorNormOptions& options = {});
Variable vector_norm(const Variable& input, const VectorNormOptions& options = {});

}  // namespace ember
