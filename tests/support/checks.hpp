#pragma once

#include <doctest/doctest.h>

#include <ember.hpp>
#include <vector>

/// The expression must throw an ember::Error whose message contains `words`.
#define CHECK_REFUSED(expression, words) \
  CHECK_THROWS_WITH_AS((void)(expression), doctest::Contains(words), ::ember::Error)

namespace ember::test {

using Numbers = std::vector<double>;

/// The elements of a dense Variable, or of a sparse one's dense equal.
inline Numbers numbers(const Variable& x) { return to_dense(x.detach()).to_vector<double>(); }

inline Variable ints(std::initializer_list<std::int64_t> values) { return from_values(values); }

}  // namespace ember::test
