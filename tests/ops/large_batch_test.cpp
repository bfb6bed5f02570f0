// Operands that a batch shares, and very long sums.

#include "tests/support/costs.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

constexpr std::int64_t megabyte = 1'000'000;

TEST_CASE("a product's shared operand gets one gradient, not one for each item") {
  const std::pair<Shape, Shape> cases[] = {{{128, 128}, {500, 128, 2}},
                                           {{1, 128, 128}, {500, 128, 2}},
                                           {{500, 2, 128}, {1, 128, 128}},
                                           {{2, 1, 128, 128}, {250, 128, 2}}};
  for (const auto& [left, right] : cases) {
    const Variable a = ones(left).requires_grad_();
    const Variable b = ones(right).requires_grad_();
    const Variable total = matmul(a, b).sum();
    CHECK(peak_bytes_of([&] { total.backward(); }) < 4 * megabyte);  // and not 33
    CHECK(a.grad().sum().item() == total.item());
    CHECK(b.grad().sum().item() == total.item());
  }
}

TEST_CASE("so do attention's shared keys, values and mask, with dropout's draws in their places") {
  manual_seed(4);
  const Variables shared = {
      randn({3, 100, 16, 16}).requires_grad_(), randn({1024, 16}).requires_grad_(),
      randn({3, 1, 1024, 16}).requires_grad_(), randn({16, 1024}).requires_grad_()};
  const auto attend = [&](bool expands) {
    manual_seed(5);
    const auto given = [&](V x) {
      return expands ? x.expand({3, 100, x.size(-2), x.size(-1)}) : x;
    };
    return scaled_dot_product_attention(shared[0], given(shared[1]), given(shared[2]),
                                        {.attn_mask = given(shared[3]), .dropout_p = 0.25})
        .square()
        .sum();
  };
  const Variable total = attend(false);
  Variables found;
  CHECK(peak_bytes_of([&] { found = grad(total, shared); }) < 15 * megabyte);  // and not 59
  const Variables expected = grad(attend(true), shared);
  for (std::size_t i = 0; i < found.size(); ++i)
    CHECK(check_close(found[i], expected[i], {.rtol = 1e-4, .atol = 1e-5}).passed());
}

double relative_error(V found, V exact) {
  return (amax(abs(found.detach() - exact.detach())) / amax(abs(exact.detach()))).item();
}

TEST_CASE("attention over millions of keys, or of queries, stays within 1e-5") {
  constexpr std::int64_t many = 1 << 21;
  for (const auto& [queries, keys] :
       {std::pair<std::int64_t, std::int64_t>(1, many), {2, many}, {many, 2}}) {
    // Nearly equal terms round the same way each time, and a slow rise rescales each tile.
    const auto results = [&](DType dtype) {
      const Variable rise = linspace(0, 1, keys).unsqueeze(1).to(dtype);
      const Variables x = {full({queries, 1}, 0.3F).to(dtype).requires_grad_(),
                           rise.clone().requires_grad_(),
                           (rise.to(DType::float32) + 0.1).to(dtype).requires_grad_()};
      const Variable out = scaled_dot_product_attention(x[0], x[1], x[2]);
      Variables found = grad(out.sum(), x);
      found.push_back(out);
      return found;
    };
    const Variables found = results(DType::float32);
    const Variables exact = results(DType::float64);
    for (std::size_t i = 0; i < found.size(); ++i) CHECK(relative_error(found[i], exact[i]) < 1e-5);
  }
}

}  // namespace
}  // namespace ember::test
