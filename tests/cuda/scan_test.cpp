// Lines that a GPU cuts into chunks, whose totals are cut again, against the CPU's single pass.

#include "tests/support/checks.hpp"

using namespace ember;

TEST_CASE("a GPU's scans carry their state across chunks") {
  const auto results_on = [](Device device, const Variable& values) {
    Variable x = values.to(device).clone();
    x.requires_grad_();
    const auto [maxima, where_max] = cummax(floor(x * 200), 0);  // with many ties
    const Variable products = cumprod(x, 0);
    const Variable log_sums = logcumsumexp(x, 0);
    sum(products + log_sums).backward();
    return Variables{maxima, where_max, cummin(x, 0).indices, products, log_sums, x.grad()};
  };
  for (const Shape& shape : {Shape{2500}, Shape{1100, 2}}) {
    const Variable values = 1 + randn(shape, {.dtype = DType::float64}) / 100;
    const Variables actual = results_on(Device::cuda(), values);
    const Variables expected = results_on(Device::cpu(), values);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      INFO("shape ", shape, ", result ", i);
      const Variable error = abs(actual[i].to(Device::cpu()) - expected[i]);
      CHECK(detail::holds(all(error <= 1e-10 * abs(expected[i]))));
    }
  }
}
