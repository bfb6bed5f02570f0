// Variable's compound assignments. Off the tape they are the operation with `out`. On it they are
// the plain operation followed by a recorded write.

#include <array>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/elementwise/elementwise.hpp"

namespace ember {

using namespace detail;

namespace {

using Operation = Variable (*)(const Operand&, const Operand&, const Variable& out);

bool needs_gradient(const Operand& operand) {
  return is_grad_enabled() && !operand.is_number() && operand.variable().requires_grad();
}

void check_fit(const char* name, const Variable& target, Operand& other, bool divides) {
  Operand self = target;
  DType dtype = common_dtype(name, std::array{&self, &other});
  if (divides && !is_floating(dtype)) dtype = DType::float32;
  if (!can_cast(dtype, target.dtype()))
    fail("{}: a {} result cannot be written to a target of {}", name, dtype, target.dtype());
  if (!other.is_number() && !broadcasts_to(other.variable().shape(), target.shape())) {
    fail("{}: a value of shape {} does not fit a target of shape {}", name,
         other.variable().shape(), target.shape());
  }
}

void update(const char* name, const Variable& target, const Operand& other, Saves saves,
            Operation operation) {
  if (!write_is_recorded(target) && !needs_gradient(other) && !target.is_sparse()) {
    operation(target, other, target);
    return;
  }
  // What the rules save must survive the write.
  const bool overlaps = !other.is_number() &&
                        value_of(other.variable()).tensor.shares_storage(value_of(target).tensor);
  const Variable before =
      saves == Saves::operands && needs_gradient(other) ? target.clone() : target;
  const Variable copy =
      saves == Saves::operands && overlaps ? other.variable().clone() : Variable();
  write(name, target, operation(before, copy.defined() ? Operand(copy) : other, {}),
        OldValue::used);
}

}  // namespace

const Variable& Variable::operator+=(Operand other) const& {
  check_fit("+=", *this, other, false);
  update("+=", *this, other, Saves::no_operand,
         [](const Operand& a, const Operand& b, const Variable& out) {
           return add(a, b, {.out = out});
         });
  return *this;
}

const Variable& Variable::operator-=(Operand other) const& {
  check_fit("-=", *this, other, false);
  update("-=", *this, other, Saves::no_operand,
         [](const Operand& a, const Operand& b, const Variable& out) {
           return sub(a, b, {.out = out});
         });
  return *this;
}

const Variable& Variable::operator*=(Operand other) const& {
  check_fit("*=", *this, other, false);
  update("*=", *this, other, Saves::operands,
         [](const Operand& a, const Operand& b, const Variable& out) {
           return mul(a, b, {.out = out});
         });
  return *this;
}

const Variable& Variable::operator/=(Operand other) const& {
  check_fit("/=", *this, other, true);
  update("/=", *this, other, Saves::operands,
         [](const Operand& a, const Operand& b, const Variable& out) {
           return div(a, b, {.out = out});
         });
  return *this;
}

// NOLINTBEGIN(readability-const-return-type)
const Variable Variable::operator+=(Operand other) const&& { return *this += std::move(other); }
const Variable Variable::operator-=(Operand other) const&& { return *this -= std::move(other); }
const Variable Variable::operator*=(Operand other) const&& { return *this *= std::move(other); }
const Variable Variable::operator/=(Operand other) const&& { return *this /= std::move(other); }
// NOLINTEND(readability-const-return-type)

}  // namespace ember
