#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
namespace init = nn::init;

namespace {

doctest::Approx about(double value) { return doctest::Approx(value).epsilon(0.02).scale(0); }

double spread(const Variable& x) { return stddev(x).item<double>(); }

}  // namespace

TEST_CASE("Xavier's and Kaiming's initialisers follow the fans") {
  manual_seed(0);
  const Variable weight = empty({100, 50, 4}, {.requires_grad = true});
  init::xavier_normal_(weight, 2);
  CHECK(spread(weight) == about(2 / std::sqrt(300)));
  init::xavier_uniform_(weight);
  CHECK(amax(weight).item<double>() == about(0.1));
  init::kaiming_normal_(weight,
                        {.mode = init::Fan::fan_out, .nonlinearity = init::Nonlinearity::tanh});
  CHECK(spread(weight) == about(5.0 / 3 / 20));
  init::kaiming_uniform_(weight, {.a = std::sqrt(5)});
  CHECK(amin(weight).item<double>() == about(-1 / std::sqrt(200)));
  CHECK(weight.is_leaf());
  CHECK_REFUSED(init::xavier_normal_(empty({3})), "expected a weight [out, in, ...]");
}

TEST_CASE("trunc_normal_ keeps the shape of the normal density between its bounds") {
  manual_seed(0);
  const Variable x = empty({20000}, {.requires_grad = true});
  init::trunc_normal_(x);
  CHECK(amax(abs(x)).item<double>() < 2);
  CHECK(spread(x) == about(0.8796));
  init::trunc_normal_(x, 1, 2, 11, INFINITY);  // five standard deviations out
  CHECK(amin(x).item<double>() >= 11);
  CHECK(x.mean().item<double>() - 11 == about(2 * 0.1865));
  CHECK_REFUSED(init::trunc_normal_(x, 0, 1, 2, 2), "low below high");
}

TEST_CASE("orthogonal_ makes the shorter side orthonormal") {
  for (const Shape& shape : {Shape{37, 37}, Shape{5, 3, 4}, Shape{20, 3}, Shape{1, 1}}) {
    const Variable weight = empty(shape, {.dtype = DType::float64, .requires_grad = true});
    init::orthogonal_(weight, 2);
    const Variable matrix = weight.detach().flatten(1);
    const Variable wide = matrix.size(0) <= matrix.size(1) ? matrix : matrix.t();
    CHECK(check_close(matmul(wide, wide.t()), 4 * eye(wide.size(0), {.dtype = DType::float64}),
                      {.rtol = 0, .atol = 1e-13}));
  }
}

TEST_CASE("the constant initialisers") {
  const Variable weight = empty({2, 3}, {.requires_grad = true});
  init::eye_(weight);
  CHECK(numbers(weight) == Numbers{1, 0, 0, 0, 1, 0});
  init::ones_(weight[1]);
  CHECK(numbers(weight) == Numbers{1, 0, 0, 1, 1, 1});
  CHECK_REFUSED(init::zeros_(ints({1})), "constant_");
}
