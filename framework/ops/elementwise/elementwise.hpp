#pragma once

// What the elementwise operations share: broadcasting, type promotion, `out` and buffer reuse.

#include <cstdint>
#include <initializer_list>

#include "framework/autograd/record.hpp"
#include "framework/backend/plans/map.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/ops/into.hpp"
#include "framework/ops/sparse/sparse_parts.hpp"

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

/// Whether a map of one operand takes 0 to 0, so that it has a sparse form.
[[nodiscard]] bool keeps_zero(Map map);

/// The sparse form of a function that takes 0 to 0.
[[nodiscard]] Variable on_stored(const char* operation, const Operand& x, const Variable& out,
                                 FunctionRef<Variable(const Variable&)> function);

/// An operation on one Variable, whose rule saves `saved`: the input, or `saved_result`.
template <class Function, class... Kept>
[[nodiscard]] Variable unary(Elementwise operation, Operand& x, const Into& into,
                             const Function& rule, const Kept&... saved) {
  operation.saves = (std::derived_from<Kept, Operand> || ...) ? Saves::operands : Saves::no_operand;
  const auto apply = [&](Operand& input, const Variable& out) {
    [[maybe_unused]] const auto as_saved = [&]<class T>(const T& kept) -> const auto& {
      if constexpr (std::derived_from<T, Operand>) {
        return input;
      } else {
        return kept;
      }
    };
    return record(operation.name, operation({&input}, out), wrt(input, rule, as_saved(saved)...));
  };
  if (!is_sparse(x.variable()) || !keeps_zero(operation.map)) return apply(x, into.out);
  return on_stored(operation.name, x, into.out, [&](Operand values) { return apply(values, {}); });
}

/// The rule of an operation that is constant between its jumps.
[[nodiscard]] Variable zero_gradient(const Variable& g);

/// The rule of a clamp: `g` where `x` is strictly between the bounds, and 0 elsewhere.
[[nodiscard]] Variable gradient_between(const Variable& g, const Variable& x, Scalar low,
                                        Scalar high);

/// A 16-bit float as float32, and anything else as it is. A rule of several steps works on these,
/// so that its gradient is rounded once, by the engine.
[[nodiscard]] inline Variable wide(const Variable& x) { return x.to(widened(x.dtype())); }

/// An operand as a Variable of the dtype of `wide(g)`, for rules that need float arithmetic on it.
[[nodiscard]] Variable as_float(const Operand& operand, const Variable& g);

}  // namespace ember::detail
