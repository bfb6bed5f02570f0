#pragma once

// One computation on two devices.

#include <functional>

#include "tests/support/checks.hpp"

namespace ember::test {

using Computation = std::function<Variables(const Variables&)>;

inline constexpr CloseOptions exactly{.rtol = 0, .atol = 0, .equal_nan = true};

/// Small whole numbers: their sums are exact in any order, and many are equal.
inline Variable whole_numbers(const Shape& shape, DType dtype = DType::float32) {
  return randint(-4, 5, shape).to(dtype);
}

/// The results of `compute` on a device, and then the gradients of its float inputs by the first.
/// All come back dense and on the CPU.
inline Variables outcome_on(Device device, const Computation& compute, const Variables& inputs) {
  Variables moved;
  Variables leaves;
  for (const Variable& input : inputs) {
    moved.push_back(input.to(device).detach());
    if (is_floating(input.dtype())) leaves.push_back(moved.back().requires_grad_());
  }
  Variables results = compute(moved);
  if (const Variable first = results[0]; first.requires_grad()) {
    const Variable upstream = remainder(arange(first.numel()), 5) - 1;
    first.backward(upstream.reshape(first.shape()).to(first.dtype()).to(device));
    for (const Variable& leaf : leaves) {
      if (leaf.grad().defined()) results.push_back(leaf.grad());
    }
  }
  for (Variable& result : results) result = to_dense(result.detach()).to(Device::cpu());
  return results;
}

inline void check_all_close(const Variables& actual, const Variables& expected,
                            const CloseOptions& options) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const CloseReport report = check_close(actual[i], expected[i], options);
    CHECK_MESSAGE(report.passed(), "result ", i, ": ", report.message);
  }
}

inline void check_against_cpu(const Computation& compute, const Variables& inputs,
                              const CloseOptions& options = exactly) {
  check_all_close(outcome_on(Device::cuda(), compute, inputs),
                  outcome_on(Device::cpu(), compute, inputs), options);
}

}  // namespace ember::test
