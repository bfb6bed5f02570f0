#pragma once

// Running results along one dimension, and differences, which undo `cumsum`.

#include <cstdint>

#include "framework/ops/cumsum.hpp"
#include "framework/ops/into.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {

/// The options of `cummax` and `cummin`.
struct CumExtremeOptions {
  ValuesAndIndices out = {};  ///< either may be left undefined
};

/// The options of `diff`.
struct DiffOptions {
  Variable prepend = {};  ///< is first joined to the input's start, as by `cat`
  Variable append = {};   ///< and this to its end
  Variable out = {};
};

/// The running products along `dim`. Integers and bools give int64, and wrap. Gradients are right
/// at zeros too.
Variable cumprod(const Variable& input, std::int64_t dim, const CumsumOptions& options = {});

/// The greatest or least values so far, and where they are. NaN wins, and of equal values the last.
ValuesAndIndices cummax(const Variable& input, std::int64_t dim,
                        const CumExtremeOptions& options = {});
ValuesAndIndices cummin(const Variable& input, std::int64_t dim,
                        const CumExtremeOptions& options = {});

/// `log(cumsum(exp(input), dim))` of floats, without overflow. `-inf` gets a zero gradient.
Variable logcumsumexp(const Variable& input, std::int64_t dim, const Into& into = {});

/// Each element less the one before it, `n` times over. For bools, whether the two differ.
Variable diff(const Variable& input, std::int64_t n = 1, std::int64_t dim = -1,
              const DiffOptions& options = {});

}  // namespace ember
