// Defines an operation with a kernel and a derivative of its own, and checks both.

#include <cmath>
#include <cstdint>
#include <ember.hpp>
#include <iostream>

#include "examples/support/command_line.hpp"

using namespace ember;

namespace {

/// `x + sin(frequency * x)^2 / frequency`, an activation that suits periodic data.
Variable snake(const Variable& x, double frequency) {
  // This kernel is for the CPU, so a tensor on a GPU makes a round trip.
  const Variable input = x.detach().to(Device::cpu()).contiguous();
  const Variable result = empty_like(input);
  dispatch_floating("snake", x.dtype(), [&]<class T>() {
    using Real = Widened<T>;  // float for the 16-bit types
    const Span<const T> in = input.span<const T>();
    const Span<T> out = result.span<T>();
    const auto f = static_cast<Real>(frequency);
    parallel_for(in.size(), 8192, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const Real value = in[i];
        const Real wave = std::sin(f * value);
        out[i] = static_cast<T>(value + wave * wave / f);
      }
    });
  });

  // The rule is written in operations, so it can be differentiated in turn. What follows it is
  // saved for it.
  const auto rule = [](const Variable& g, const Variable& v, double f) {
    return g * (1 + sin(2 * f * v));
  };
  return record("snake", result.to(x.device()), wrt(x, rule, x, frequency));
}

/// The same with a slip in its rule: the factor 2 is missing.
Variable faulty_snake(const Variable& x, double frequency) {
  const auto rule = [](const Variable& g, const Variable& v, double f) {
    return g * (1 + sin(f * v));
  };
  return record("faulty_snake", snake(x.detach(), frequency), wrt(x, rule, x, frequency));
}

void check_values(Device device) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Variable x = randn({300, 200}, {.dtype = dtype, .device = device}).t();
    const Variable exact = x.to(DType::float64);
    assert_close(snake(x, 3), (exact + square(sin(3 * exact)) / 3).to(dtype));
    std::cout << dtype << ": the kernel agrees with the formula\n";
  }
}

void expect(const GradcheckReport& report, GradcheckReport::Outcome outcome) {
  std::cout << report << '\n';
  if (report.outcome != outcome) throw Error("the check did not end as it should");
}

void check_gradients(Device device) {
  using enum GradcheckReport::Outcome;
  const Variable x =
      randn({3, 4}, {.dtype = DType::float64, .device = device, .requires_grad = true});
  const auto right = [](const Variables& in) { return snake(in[0], 3); };
  expect(gradcheck(right, {x}), passed);
  expect(gradgradcheck(right, {x}), passed);

  std::cout << "\nWith a slip in the rule:\n";
  expect(gradcheck([](const Variables& in) { return faulty_snake(in[0], 3); }, {x}), wrong);

  std::cout << "\nWith a float32 input:\n";
  expect(gradcheck(right, {x.to(DType::float32)}), inconclusive);
}

}  // namespace

int main(int argc, char** argv) {
  example::CommandLine cli("Defines an operation of its own, and checks its values and gradients.");
  Device device;
  cli.device(device);
  cli.parse(argc, argv);
  return example::run([&] {
    check_values(device);
    check_gradients(device);
  });
}
