#pragma once

// What the elementwise operations share: broadcasting, type promotion, `out` and buffer reuse.

#include <cstdint>
#include <initializer_list>

#include "framework/autograd/record.hpp"
#include "framework/backend/map.hpp"
#include "framework/ops/into.hpp"

namespace ember::detail {

using Operands = std::initializer_list<Operand*>;

/// How the operands' common dtype becomes that of the result.
enum class Typing : std::uint8_t {
  common,       ///< unchanged
  no_bools,     ///< unchanged, and bool is refused
  floats_only,  ///< unchanged, and all but floats are refused
  floating,     ///< integers give float32
  predicate,    ///< bool
  choice,       ///< unchanged, and the first operand is a condition that does not count
};

/// What an operation's rules save, which decides whether its result may overwrite an operand.
enum class Saves : bool { no_operand, operands };

struct Elementwise {
  const char* name;
  Map map;
  Typing typing = Typing::common;
  Saves saves = Saves::operands;

  /// Computes the result, without recording it. `parameters` follow the operands in the formula,
  /// and take no part in promotion.
  [[nodiscard]] Variable operator()(Operands operands, const Variable& out,
                                    std::initializer_list<Scalar> parameters = {}) const;
};

/// PyTorch's promotion: tensors with dimensions count before 0-d ones, and those before numbers,
/// unless the lesser is of a higher kind (bool, integer, float).
[[nodiscard]] DType common_dtype(const char* operation, std::span<Operand* const> operands);

/// An operation on one Variable, whose rule saves `saved`: the input, or `saved_result`.
template <class Function, class... Kept>
[[nodiscard]] Variable unary(Elementwise operation, Operand& x, const Into& into,
                             const Function& rule, const Kept&... saved) {
  operation.saves = (std::derived_from<Kept, Operand> || ...) ? Saves::operands : Saves::no_operand;
  return record(operation.name, operation({&x}, into.out), wrt(x, rule, saved...));
}

/// The rule of an operation that is constant between its jumps.
[[nodiscard]] Variable zero_gradient(const Variable& g);

/// An operand as a Variable of the gradient's dtype, for rules that need float arithmetic on it.
[[nodiscard]] Variable as_float(const Operand& operand, const Variable& g);

}  // namespace ember::detail
