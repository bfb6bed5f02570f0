#include "framework/ops/functional.hpp"

#include <algorithm>
#include <optional>

#include "framework/autograd/engine.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/core/error.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {
namespace {

void check_defined(const char* operation, const char* role, const Variables& variables) {
  if (variables.empty()) fail("{}: expected at least one {}, but got none", operation, role);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (!variables[i].defined()) fail("{}: {} {} is an undefined Variable", operation, role, i);
  }
}

/// One recorded call of a function, which turns recording on for as long as it lives.
struct Call {
  Call(const char* name, ListFunction function, const Variables& arguments, bool keeps_graph)
      : operation(name), create_graph(keeps_graph) {
    check_defined(operation, "input", arguments);
    for (const Variable& x : arguments) {
      if (!is_floating(x.dtype())) refuse_non_floating(operation, x.dtype());
      // A place of its own on the tape tells an input from other uses of the same Variable.
      inputs.push_back(create_graph && x.requires_grad() ? x.clone() : x.detach().requires_grad_());
    }
    // The function may change its arguments in place, but the derivatives are by their old values.
    Variables passed;
    for (const Variable& x : inputs) passed.push_back(x.clone());
    outputs = function(passed);
    check_defined(operation, "output", outputs);
  }

  [[nodiscard]] Lists with(Variables product) const {
    Lists lists{outputs, std::move(product)};
    for (Variable& output : lists.output) output = create_graph ? output : output.detach();
    return lists;
  }

  EnableGrad recording;
  const char* operation;
  bool create_graph;
  Variables inputs;
  Variables outputs;
};

/// The caller's `v`, with ones where it was left out.
Variables checked_vector(const char* operation, Variables v, const char* role,
                         const Variables& like) {
  if (v.empty()) v.resize(like.size());
  if (v.size() != like.size())
    fail("{}: v has {} Variables for {} {}s", operation, v.size(), like.size(), role);
  for (std::size_t i = 0; i < v.size(); ++i) {
    if (!v[i].defined() && like[i].numel() != 1)
      fail("{}: {} {} has shape {}, so v cannot be left out", operation, role, i, like[i].shape());
    if (!v[i].defined()) v[i] = ones_like(like[i]);
    if (v[i].shape() != like[i].shape()) {
      fail("{}: v has shape {} where {} {} has shape {}", operation, v[i].shape(), role, i,
           like[i].shape());
    }
  }
  return v;
}

/// `grad`, for outputs of which some or all may be constants. It keeps the graph.
Variables pull_back(const Variables& outputs, const Variables& v, const Variables& inputs,
                    bool create_graph) {
  GradOptions options{
      .retain_graph = true, .create_graph = create_graph, .materialize_grads = true};
  Variables recorded;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    recorded.push_back(outputs[i]);
    options.grad_outputs.push_back(v[i]);
  }
  return grad(recorded, inputs, options);
}

Variables probes_for(const Variables& outputs) {
  Variables probes;
  for (const Variable& output : outputs) {
    const DType dtype = is_floating(output.dtype()) ? output.dtype() : DType::float32;
    probes.push_back(full_like(output, 0, {.dtype = dtype, .requires_grad = true}));
  }
  return probes;
}

/// The Jacobian times `v`, by the double-backward trick: a vector-Jacobian product is linear in its
/// vector, so its derivative by that vector is the Jacobian-vector product.
Variables push_forward(const Call& call, const Variables& outputs, const Variables& v) {
  const Variables probes = probes_for(outputs);
  return pull_back(pull_back(outputs, probes, call.inputs, true),
                   checked_vector(call.operation, v, "input", call.inputs), probes,
                   call.create_graph);
}

/// Zeros, but for a one at an element.
Variable unit_like(const Variable& x, std::int64_t element) {
  Variable unit = zeros(x.shape(), like(x, {}));
  unit.flatten()[element] = 1;
  return unit;
}

/// The Jacobians of one output, by a backward pass for each of its elements.
Variables jacobians_of(const Call& call, const Variable& output) {
  std::vector<Variables> rows(call.inputs.size());
  for (std::int64_t element = 0; output.requires_grad() && element < output.numel(); ++element) {
    const Variable unit = unit_like(output, element);
    const Variables row = pull_back({output}, {unit}, call.inputs, call.create_graph);
    for (std::size_t i = 0; i < row.size(); ++i) rows[i].push_back(densify(row[i]));
  }
  Variables blocks;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Shape shape = join(output.shape(), call.inputs[i].shape());
    blocks.push_back(rows[i].empty() ? zeros(shape, like(call.inputs[i], {}))
                                     : stack(rows[i]).reshape(shape));
  }
  return blocks;
}

Blocks jacobians_of(const Call& call, const Variables& outputs) {
  Blocks blocks;
  for (const Variable& output : outputs) blocks.push_back(jacobians_of(call, output));
  return blocks;
}

/// Whether a pass for each input element would be much cheaper than one for each output element,
/// and as precise. With `create_graph` it would need derivatives of one order more.
bool suits_columns(const Call& call) {
  constexpr std::int64_t cost_of_setup = 8;  // in backward passes
  constexpr std::int64_t cost_of_column = 2;
  const Variable& first = call.inputs.front();
  const auto is_like_first = [&](const Variable& x) {
    return !x.is_sparse() && x.dtype() == first.dtype() && x.device() == first.device();
  };
  std::int64_t saving = -cost_of_setup;
  for (const Variable& input : call.inputs) {
    if (!is_like_first(input)) return false;
    saving -= cost_of_column * input.numel();
  }
  for (const Variable& output : call.outputs) {
    if (output.is_sparse() || (output.requires_grad() && !is_like_first(output))) return false;
    if (output.requires_grad()) saving += output.numel();
  }
  return saving > 0 && !call.create_graph && first.dtype() == widened(first.dtype());
}

/// The Jacobians by `push_forward` of each input element. All share its first pass.
Blocks jacobians_by_columns(const Call& call) {
  const Variables probes = probes_for(call.outputs);
  const Variables pulled = pull_back(call.outputs, probes, call.inputs, true);
  Blocks blocks(probes.size());
  for (std::size_t i = 0; i < pulled.size(); ++i) {
    const Variable& input = call.inputs[i];
    const Variable product = densify(pulled[i]);
    std::vector<Variables> columns(probes.size());
    for (std::int64_t element = 0; element < input.numel(); ++element) {
      const Variables column = pull_back({product}, {unit_like(input, element)}, probes, false);
      for (std::size_t k = 0; k < column.size(); ++k) columns[k].push_back(densify(column[k]));
    }
    for (std::size_t k = 0; k < probes.size(); ++k) {
      const Shape shape = join(probes[k].shape(), input.shape());
      blocks[k].push_back(columns[k].empty() || !call.outputs[k].requires_grad()
                              ? zeros(shape, like(input, {}))
                              : stack(columns[k], -1).reshape(shape));
    }
  }
  return blocks;
}

/// Whether the blocks are finite, and one backward pass gives the same weighted sum of their rows.
/// It does not where a rule or a hook is not linear in its gradient or takes it off the tape, or
/// where backward makes a NaN of a masked infinity.
bool agree_with_backward(const Call& call, const Blocks& blocks) {
  const TensorOptions options = like(call.inputs.front(), {});
  const double tolerance = options.dtype == DType::float64 ? 1e-12 : 1e-5;
  Variables weights;
  std::int64_t first = 1;
  for (const Variable& output : call.outputs) {
    const std::int64_t end = first + output.numel();
    const Variable wave = sin(arange(first, end, 1, options)).reshape(output.shape());
    weights.push_back(wave + sign(wave));  // away from 0, so that every row counts
    first = end;
  }
  const Variables expected = pull_back(call.outputs, weights, call.inputs, false);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    Variable error = densify(expected[i]).flatten();
    Variable scale = zeros_like(error);
    for (std::size_t k = 0; k < weights.size(); ++k) {
      const std::int64_t rows = weights[k].numel();
      const Variable terms =
          weights[k].reshape({rows, 1}) * blocks[k][i].reshape({rows, error.numel()});
      error = error - terms.sum(0);
      scale = scale + square(terms).sum(0);
    }
    scale = sqrt(scale);  // rounding errors add up as a column's norm, not as its length
    if (!holds(all(logical_and(isfinite(scale), abs(error) <= tolerance * scale)))) return false;
  }
  return true;
}

/// Nothing if the function's rules cannot give them.
std::optional<Blocks> checked_columns(const Call& call) {
  Blocks blocks;
  try {
    blocks = jacobians_by_columns(call);
  } catch (const Error&) {
    return {};  // a rule is differentiable only once; backward meets any other error again
  }
  return agree_with_backward(call, blocks) ? std::optional(std::move(blocks)) : std::nullopt;
}

/// The recorded gradient of a function that gives one number.
Variables gradient_of(const Call& call) {
  if (call.outputs.size() != 1)
    fail("{}: the function must give one output, but gave {}", call.operation, call.outputs.size());
  const Variable& output = call.outputs.front();
  if (output.numel() != 1)
    fail("{}: the function must give one number, but gave shape {}", call.operation,
         output.shape());
  return pull_back({output}, {Variable()}, call.inputs, true);
}

}  // namespace

Blocks jacobian_blocks(ListFunction function, const Variables& inputs, bool create_graph) {
  const Call call("jacobian", function, inputs, create_graph);
  std::optional<Blocks> blocks = suits_columns(call) ? checked_columns(call) : std::nullopt;
  return blocks ? *std::move(blocks) : jacobians_of(call, call.outputs);
}

Blocks hessian_blocks(ListFunction function, const Variables& inputs, bool create_graph) {
  const Call call("hessian", function, inputs, create_graph);
  return jacobians_of(call, gradient_of(call));
}

Lists vjp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                bool create_graph) {
  const Call call("vjp", function, inputs, create_graph);
  return call.with(pull_back(call.outputs, checked_vector("vjp", v, "output", call.outputs),
                             call.inputs, create_graph));
}

Lists jvp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                bool create_graph) {
  const Call call("jvp", function, inputs, create_graph);
  return call.with(push_forward(call, call.outputs, v));
}

Lists hvp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                bool create_graph) {
  const Call call("hvp", function, inputs, create_graph);
  return call.with(push_forward(call, gradient_of(call), v));
}

}  // namespace ember::detail
