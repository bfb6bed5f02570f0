// Ember's names and the standard library's keep their meanings when both are in scope.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "tests/support/checks.hpp"

using namespace std;
using namespace ember;
using namespace ember::test;

template <class Second>
constexpr bool max_takes = requires(const Variable& x, Second second) { max(x, second); };
static_assert(max_takes<Variable> && max_takes<int> && !max_takes<double>);

TEST_CASE("names survive `using namespace std`") {
  Variable a = from_values<float>({1, 4});
  const Variable b = from_values<float>({3, 2});
  CHECK(test::numbers(max(a, b)) == Numbers{3, 4});
  CHECK(test::numbers(min(a + 1, b)) == Numbers{2, 2});
  CHECK(test::numbers(clamp(pow(sqrt(abs(a)), 2), 2, 3)) == Numbers{2, 3});
  CHECK(test::numbers(isnan(remainder(a, b))) == Numbers{0, 0});
  CHECK(empty({2, 3}).shape() == Shape{2, 3});
  CHECK(empty({a.size(0), 3}).shape() == Shape{2, 3});
  CHECK(empty(a.shape()).shape() == Shape{2});

  CHECK(max(1.0, pow(2, 3)) == 8);
  CHECK(empty(Numbers{}));
}
