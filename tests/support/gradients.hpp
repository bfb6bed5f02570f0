#pragma once

// Shorthands for tests whose gradients are exact in float64.

#include <string>

#include "tests/support/checks.hpp"

namespace ember::test {

using V = const Variable&;

inline constexpr TensorOptions doubles{.dtype = DType::float64};

inline Variable constant(const Numbers& numbers) { return from_values(numbers); }
inline Variable leaf(const Numbers& numbers) { return constant(numbers).requires_grad_(); }
inline Variable leaf(const Numbers& numbers, const Shape& shape) {
  return from_values(numbers, shape).requires_grad_();
}

/// The gradient of the output's sum. The graph stays usable.
inline Numbers slope(V output, V input) {
  return numbers(grad(to_dense(output).sum(), {input}, {.retain_graph = true})[0]);
}

/// The same as a Variable that can be differentiated again.
inline Variable derivative(V output, V input) {
  return grad(output.sum(), {input}, {.create_graph = true})[0];
}

/// A sparse vector of four elements.
inline Variable sparse_vector(const std::vector<std::int64_t>& at, const Numbers& stored) {
  return sparse_coo(from_values(at).unsqueeze(0), constant(stored), {4});
}

}  // namespace ember::test

template <>
struct doctest::StringMaker<ember::test::Numbers> {
  static String convert(const ember::test::Numbers& numbers) {
    std::string text;
    for (const double number : numbers) text += std::to_string(number) + ' ';
    return text.c_str();
  }
};
