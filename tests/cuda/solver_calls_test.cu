// Which of cuSOLVER's and cuBLAS's routines linear algebra takes, and that no graph holds one.

#include "tests/emulator/vendor/calls.hpp"
#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

Variable definite_on_gpu(std::int64_t batch, std::int64_t n) {
  const Variable x = randn({batch, n, n}, {.dtype = DType::float64});
  return (matmul(x, x.transpose(1, 2)) + eye(n)).to(Device::cuda());
}

TEST_CASE("a batch of small matrices takes one call, and large matrices one each") {
  for (const auto& [batch, n, suffix, count] :
       {std::tuple(50, 3, "Batched", 1), std::tuple(2, 130, "", 2)}) {
    const Variable a = definite_on_gpu(batch, n);
    emulator::vendor_calls().clear();
    const Variable l = linalg::cholesky(a);
    const Variable x = linalg::solve_triangular(l, a, linalg::Triangle::lower);
    CHECK(check_close(x, l.transpose(1, 2), {.rtol = 0, .atol = 1e-9}));
    CHECK(check_close(linalg::solve(a, l).to(Device::cpu()),
                      linalg::solve(a.to(Device::cpu()), l.to(Device::cpu()))));
    for (const std::string routine : {"potrf", "trsm", "getrf", "getrs"})
      CHECK(emulator::vendor_calls()[routine + suffix].count == count);
  }
}

TEST_CASE("an SVD on which Jacobi's method does not converge is done again") {
  const Variable a = definite_on_gpu(2, 13);
  emulator::vendor_calls().clear();
  CHECK(check_close(linalg::svdvals(a).to(Device::cpu()), linalg::svdvals(a.to(Device::cpu()))));
  CHECK(emulator::vendor_calls()["gesvdjBatched"].count == 1);
  CHECK(emulator::vendor_calls()["gesvd"].count == 2);
}

TEST_CASE("a compiled step makes a graph of the kernels beside a solver") {
  const Variable a = definite_on_gpu(2, 3);
  const auto eager = [](const Variables& x) {
    return softmax(cumsum(linalg::solve_triangular(x[0], x[0], linalg::Triangle::lower), 1), 2);
  };
  const auto compiled = compile(eager);
  for (int call = 0; call < 8; ++call) CHECK(numbers(compiled({a})) == numbers(eager({a})));
  CHECK(to_string(compiled).find("as one graph") != std::string::npos);
}

}  // namespace
}  // namespace ember::test
