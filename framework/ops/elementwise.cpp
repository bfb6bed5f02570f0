#include "framework/ops/elementwise.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "framework/autograd/primitives.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/result.hpp"

namespace ember::detail {
namespace {

using MaybeDType = std::optional<DType>;

MaybeDType outranking(MaybeDType higher, MaybeDType lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (is_floating(*higher)) return higher;
  return *higher == DType::boolean || is_floating(*lower) ? promote_types(*higher, *lower)
                                                          : *higher;
}

DType compute_dtype(const Elementwise& operation, Operands operands) {
  const DType common = common_dtype(
      operation.name, std::span(operands).subspan(operation.typing == Typing::choice ? 1 : 0));
  if (is_floating(common)) return common;
  if (operation.typing == Typing::floats_only) refuse_non_floating(operation.name, common);
  if (operation.typing == Typing::no_bools && common == DType::boolean) {
    fail("{}: is not defined for bool; convert with to(DType::int64), or use the logical functions",
         operation.name);
  }
  // A comparison must not see a number wrapped into a narrow type.
  const auto is_beyond = [&](const Operand* operand) {
    return operand->is_number() && !operand->number().fits(common);
  };
  if (operation.typing == Typing::predicate && std::ranges::any_of(operands, is_beyond))
    return DType::int64;
  return operation.typing == Typing::floating ? DType::float32 : common;
}

void check_divisor(const Elementwise& operation, const MapInput& divisor, DType compute,
                   Device device) {
  const Tensor zeros = Tensor::empty(divisor.tensor != nullptr ? divisor.tensor->shape() : Shape(),
                                     DType::boolean, device);
  backend_for(device).map(Map::logical_not, compute, {&divisor, 1}, zeros);
  if (read_scalar(summed_to(zeros, {})).to<bool>())
    fail("{}: integer division by zero", operation.name);
}

bool divides(Map map) {
  return map == Map::div_trunc || map == Map::floor_divide || map == Map::remainder ||
         map == Map::fmod;
}

/// The position of an operand whose buffer can hold the result, or -1.
int find_donor(const Elementwise& operation, Operands operands, const Shape& shape, DType dtype) {
  int donor = -1;
  int position = 0;
  for (const Operand* operand : operands) {
    if (donor < 0 && operand->is_expendable() && operand->variable().dtype() == dtype &&
        value_of(operand->variable()).shape() == shape)
      donor = position;
    ++position;
  }
  if (donor < 0) return donor;
  const Operand* chosen = operands.begin()[donor];
  const bool saves = operation.saves == Saves::operands && is_grad_enabled();
  const auto objects = [&](const Operand* other) {
    if (other->is_number()) return false;
    return (saves && other->variable().requires_grad()) ||
           (other != chosen && other->variable().is_same(chosen->variable()));
  };
  return std::ranges::any_of(operands, objects) ? -1 : donor;
}

}  // namespace

DType common_dtype(const char* operation, std::span<Operand* const> operands) {
  std::array<MaybeDType, 3> by_rank;  // tensors with dimensions, 0-d tensors, numbers
  for (const Operand* operand : operands) {
    const Variable& variable = operand->variable();
    if (!operand->is_number() && !variable.defined()) refuse_as_dense(operation, variable);
    const DType dtype = !operand->is_number() ? variable.dtype()
                                              : std::min(operand->number().dtype(), DType::float32);
    MaybeDType& joined = by_rank[operand->is_number() ? 2 : variable.dim() == 0 ? 1 : 0];
    joined = promote_types(joined.value_or(dtype), dtype);
  }
  return outranking(by_rank[0], outranking(by_rank[1], by_rank[2])).value_or(DType::float32);
}

Variable Elementwise::operator()(Operands operands, const Variable& out,
                                 std::initializer_list<Scalar> parameters) const {
  const DType compute = compute_dtype(*this, operands);
  const DType dtype = typing == Typing::predicate ? DType::boolean : compute;

  std::array<MapInput, max_map_inputs> inputs;
  std::size_t count = 0;
  const Tensor* first = nullptr;
  Shape broadcast;
  const Shape* shape = &broadcast;
  for (const Operand* operand : operands) {
    if (operand->is_number()) {
      // A comparison sees the number as the tensor would store it.
      inputs[count++] =
          typing != Typing::predicate ? operand->number() : dispatch(compute, [&]<class T>() {
            return Scalar(Widened<T>{operand->number().to<T>()});
          });
      continue;
    }
    const Tensor& tensor = dense(name, operand->variable());
    inputs[count++] = tensor;
    if (first == nullptr) {
      first = &tensor;
      shape = &tensor.shape();
      continue;
    }
    check_same_device(name, *first, tensor);
    if (tensor.shape() != *shape)
      shape = &(broadcast = broadcast_shapes(name, *shape, tensor.shape()));
  }
  for (const Scalar parameter : parameters) inputs[count++] = parameter;
  const Device device = first != nullptr ? first->device() : Device();
  if (!is_floating(compute) && divides(map) && shape->numel() > 0)
    check_divisor(*this, inputs[1], compute, device);

  const auto run = [&](const Tensor& target) {
    backend_for(device).map(map, compute, std::span(inputs).first(count), target);
  };
  if (out.defined()) {
    Result result(name, out, *shape, dtype, device);
    for (const Operand* operand : operands) result.reads(operand->variable(), Result::InPlace::yes);
    run(result.tensor());
    return result.finish();
  }
  if (const int donor = find_donor(*this, operands, *shape, dtype); donor >= 0) {
    run(*inputs[donor].tensor);
    return Variable(operands.begin()[donor]->take_buffer());
  }
  Variable result(shape == &broadcast ? Tensor::empty(broadcast, dtype, device)
                                      : first->empty_like(dtype));
  run(value_of(result).tensor);
  return result;
}

Variable zero_gradient(const Variable& g) { return zeros_for(value_of(g).signature()); }

Variable as_float(const Operand& operand, const Variable& g) {
  return operand.is_number() ? Variable(filled({}, operand.number(), g.dtype(), g.device()))
                             : operand.variable().to(g.dtype());
}

}  // namespace ember::detail
