#include "framework/ops/elementwise/elementwise.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/as_stored.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/detail/result.hpp"

namespace ember::detail {
namespace {

using MaybeDType = std::optional<DType>;

MaybeDType combine_categories(MaybeDType higher, MaybeDType lower) {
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
int find_reusable_operand(const Elementwise& operation, Operands operands, const Shape& shape,
                          DType dtype) {
  int donor = -1;
  int position = 0;
  for (const Operand* operand : operands) {
    if (donor < 0 && operand->can_steal_buffer() && operand->variable().dtype() == dtype &&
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

/// The shape, dtype and device of the result.
struct Outcome {
  const Shape& shape;
  DType compute;
  Device device;
  const Tensor* model;  ///< an operand of that shape, if one is known
};

/// One of the operands, if all but the numbers are dense floats that need no promoting or
/// broadcasting. That is the common case, and on small tensors the general path would cost
/// measurable time.
const Tensor* uniform_floats(Operands operands) {
  const Tensor* model = nullptr;
  for (const Operand* operand : operands) {
    if (operand->is_number()) continue;
    const Variable& variable = operand->variable();
    if (!variable.defined() || variable.is_sparse()) return nullptr;
    const Tensor& tensor = value_of(variable).tensor;
    if (model == nullptr) {
      model = &tensor;
    } else if (tensor.dtype() != model->dtype() || tensor.device() != model->device() ||
               tensor.shape() != model->shape()) {
      return nullptr;
    }
  }
  return model != nullptr && is_floating(model->dtype()) ? model : nullptr;
}

Variable evaluate(const Elementwise& operation, Operands operands, const Variable& out,
                  std::initializer_list<Scalar> parameters, const Outcome& outcome) {
  const bool is_predicate = operation.typing == Typing::predicate;
  const DType dtype = is_predicate ? DType::boolean : outcome.compute;
  std::array<MapInput, max_map_inputs> inputs;
  std::size_t count = 0;
  // A comparison sees its operands as the common dtype would store them. One has it already.
  std::optional<Tensor> narrowed;
  for (const Operand* operand : operands) {
    MapInput& input = inputs[count++];
    if (operand->is_number()) {
      input.number =
          is_predicate ? as_stored(operand->number(), outcome.compute) : operand->number();
    } else {
      input.tensor = &value_of(operand->variable()).tensor;
      if (is_predicate && widened(outcome.compute) != outcome.compute &&
          input.tensor->dtype() != outcome.compute) {
        narrowed = converted(*input.tensor, outcome.compute);
        input.tensor = &*narrowed;
      }
    }
  }
  for (const Scalar& parameter : parameters) inputs[count++].number = parameter;
  if (!is_floating(outcome.compute) && divides(operation.map) && outcome.shape.numel() > 0) {
    check_divisor(operation, inputs[1], outcome.compute, outcome.device);
  }

  const auto run = [&](const Tensor& target) {
    backend_for(target).map(operation.map, outcome.compute, std::span(inputs).first(count), target);
  };
  if (out.defined()) {
    Result result(operation.name, out, outcome.shape, dtype, outcome.device);
    for (const Operand* operand : operands) result.reads(operand->variable(), Result::InPlace::yes);
    run(result.tensor());
    return result.finish();
  }
  if (const int donor = find_reusable_operand(operation, operands, outcome.shape, dtype);
      donor >= 0) {
    run(*inputs[donor].tensor);
    return Variable(operands.begin()[donor]->take_buffer());
  }
  Tensor result = with_error_context(operation.name, [&] {
    return outcome.model != nullptr ? outcome.model->empty_like(dtype)
                                    : Tensor::empty(outcome.shape, dtype, outcome.device);
  });
  run(result);
  return Variable(std::move(result));
}

Variable promote_and_evaluate(const Elementwise& operation, Operands operands, const Variable& out,
                              std::initializer_list<Scalar> parameters) {
  const DType compute = compute_dtype(operation, operands);
  const Tensor* first = nullptr;
  Shape shape;
  for (const Operand* operand : operands) {
    if (operand->is_number()) continue;
    const Tensor& tensor = dense(operation.name, operand->variable());
    if (first == nullptr) first = &tensor;
    check_same_device(operation.name, *first, tensor);
    shape = broadcast_shapes(operation.name, shape, tensor.shape());
  }
  return evaluate(operation, operands, out, parameters,
                  {shape, compute, first != nullptr ? first->device() : Device(), nullptr});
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
  return combine_categories(by_rank[0], combine_categories(by_rank[1], by_rank[2]))
      .value_or(DType::float32);
}

Variable Elementwise::operator()(Operands operands, const Variable& out,
                                 std::initializer_list<Scalar> parameters) const {
  const ProfileOperation profiled(name);
  const Tensor* model =
      typing != Typing::predicate && typing != Typing::choice ? uniform_floats(operands) : nullptr;
  if (model == nullptr) return promote_and_evaluate(*this, operands, out, parameters);
  return evaluate(*this, operands, out, parameters,
                  {model->shape(), model->dtype(), model->device(), model});
}

bool keeps_zero(Map map) {
  using enum Map;
  constexpr std::array maps{neg,   abs,   sign,      square, sqrt, floor, ceil,  round,
                            trunc, expm1, log1p,     sin,    tan,  erf,   relu,  tanh,
                            silu,  gelu,  gelu_tanh, asin,   atan, sinh,  erfinv};
  return std::ranges::find(maps, map) != maps.end();
}

Variable on_stored(const char* operation, const Operand& x, const Variable& out,
                   FunctionRef<Variable(const Variable&)> function) {
  refuse_sparse_out(operation, out);
  const SparseParts entries = SparseParts::of(operation, x.variable());
  return entries.with(function(entries.values));
}

Variable zero_gradient(const Variable& g) { return zeros_for(value_of(g).signature()); }

Variable as_float(const Operand& operand, const Variable& g) {
  const DType dtype = widened(g.dtype());
  return operand.is_number() ? Variable(filled({}, operand.number(), dtype, g.device()))
                             : operand.variable().to(dtype);
}

}  // namespace ember::detail
