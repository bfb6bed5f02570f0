#pragma once

#include <utility>

#include "framework/autograd/variable.hpp"

namespace ember {

/// An argument of an elementwise operation: a Variable or a number. It refers to the Variable, so
/// it is for parameters only. The result may take over the buffer of a temporary.
class Operand {
 public:
  Operand(const Variable& variable) : variable_(&variable) {}
  Operand(Variable&& variable) : variable_(&variable), temporary_(&variable) {}
  Operand(Scalar number) : number_(number) {}
  template <detail::Number T>
  Operand(T number) : number_(number) {}

  /// A copy leaves the buffer to the original.
  Operand(const Operand& other) : variable_(other.variable_), number_(other.number_) {}
  Operand(Operand&& other) noexcept
      : variable_(other.variable_),
        temporary_(std::exchange(other.temporary_, nullptr)),
        number_(other.number_) {}
  Operand& operator=(const Operand&) = delete;

  /// Whether it holds a `number`, and no `variable`.
  [[nodiscard]] bool is_number() const { return variable_ == nullptr; }
  [[nodiscard]] Scalar number() const { return number_; }
  /// Undefined for a number.
  [[nodiscard]] const Variable& variable() const { return is_number() ? taken_ : *variable_; }

  // For Ember's own layers.

  /// Whether nothing but the temporary that it was made from can see the elements.
  [[nodiscard]] bool can_steal_buffer() const {
    if (temporary_ == nullptr) return false;
    const detail::State& state = temporary_->state();
    const detail::Tensor& tensor = state.value.tensor;
    return state.owners() == 1 && !state.leaf && tensor.storage().owners() == 1 &&
           tensor.fills_own_storage();
  }

  /// Takes the buffer of such an operand. The temporary counts as moved from, and `variable` keeps
  /// only its shape and its place on the tape.
  [[nodiscard]] detail::Tensor take_buffer() {
    taken_ = std::move(*std::exchange(temporary_, nullptr));
    variable_ = &taken_;
    return std::move(taken_.state().value.tensor);
  }

 private:
  const Variable* variable_ = nullptr;
  Variable* temporary_ = nullptr;
  Variable taken_;
  Scalar number_;
};

/// An Operand that cannot be a number.
class VariableOperand : public Operand {
 public:
  VariableOperand(const Variable& variable) : Operand(variable) {}
  VariableOperand(Variable&& variable) : Operand(std::move(variable)) {}
};

}  // namespace ember
