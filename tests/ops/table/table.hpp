#pragma once

// The table of operations. Each file in rows/ adds the rows of one family:
//
//     const Rows example_rows{
//         {OP(softmax(x[0], -1)), {real("*")}},
//         {OP(linear(x[0], x[1])), {real("* k"), real("m k")}},
//     };
//
// A shape is a pattern of extents, from which the checks make small, empty and large inputs:
//
//     3    that extent
//     n    any extent, 0 included; within a row, one letter is one extent
//     N    any extent but 0
//     *    any dimensions, or none
//     +    the same, but never empty
//
// docs/gradcheck.md lists the checks.

#include <cstdint>
#include <ember.hpp>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace ember::table {

/// What the patterns stand for in one sample.
struct Sizes {
  std::function<std::int64_t(char letter)> extent;
  bool scalars = false;  ///< `*` and `+` are no dimensions, not two

  [[nodiscard]] Shape shape(const std::string& pattern) const;
};

/// How to draw one argument. Floats are float64.
struct Input {
  std::string pattern;
  std::function<Variable(const Shape&, const Sizes&)> draw;
  bool varies = false;  ///< it requires a gradient
  double width = 0;     ///< of its range; the narrowest stands in where one is passed twice
};

/// Uniform in [low, high).
[[nodiscard]] Input between(double low, double high, const std::string& pattern);
[[nodiscard]] inline Input real(const std::string& pattern) { return between(-2, 2, pattern); }
[[nodiscard]] inline Input positive(const std::string& pattern) { return between(0.5, 2, pattern); }
/// The same without a gradient.
[[nodiscard]] Input constant(Input input);
/// Sparse, with repeated indices.
[[nodiscard]] Input sparse(const std::string& pattern, int sparse_dim);
/// Bools.
[[nodiscard]] Input mask(const std::string& pattern);
/// int64 from 0 up to the extent `limit`, which is never 0.
[[nodiscard]] Input ids(const std::string& pattern, const std::string& limit);
/// The int64 starts of `bags` runs within `count` elements.
[[nodiscard]] Input offsets(const std::string& bags, const std::string& count);

/// The `x` of a row.
struct Arguments {
  const Variables& inputs;
  bool as_temporaries = false;  ///< each use is a copy, whose buffer the operation may take

  [[nodiscard]] Variable operator[](std::size_t i) const;
};

/// An expression in `x`, and its text.
struct Operation {
  const char* text;
  Variables (*call)(const Arguments& x);
};

[[nodiscard]] Variables outputs_of(Variable output);
[[nodiscard]] Variables outputs_of(Variables outputs);
template <class Pair>
  requires(!std::derived_from<Pair, Variable>)
[[nodiscard]] Variables outputs_of(const Pair& pair) {
  const auto& [first, second] = pair;
  return {first, second};
}

#define OP(...)                                                              \
  Operation {                                                                \
    #__VA_ARGS__, [](const Arguments& x) { return outputs_of(__VA_ARGS__); } \
  }

/// A statement that changes `y`, a copy of `x[0]`, which is then the result.
#define UPDATE(...)                        \
  Operation {                              \
    #__VA_ARGS__, [](const Arguments& x) { \
      const Variable y = x[0].clone();     \
      __VA_ARGS__;                         \
      return outputs_of(y);                \
    }                                      \
  }

struct Row {
  Operation operation;
  std::vector<Input> inputs;
  GradcheckOptions options = {};
  bool mixes_devices = false;  ///< it is a copy, which may go from one device to another
  /// Where a GPU may add up long sums in float32, term by term: their length in each of the outputs
  /// and then the gradients, which it is given.
  std::vector<std::int64_t> (*sum_lengths)(const Variables& results) = nullptr;
};

/// Adds rows to the table when the program starts.
struct Rows {
  Rows(std::initializer_list<Row> rows);
};

[[nodiscard]] const std::vector<Row>& all_rows();

}  // namespace ember::table
