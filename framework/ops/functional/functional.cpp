#include "framework/ops/functional.hpp"

#include "framework/autograd/engine.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"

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

/// The Jacobian times `v`, by the double-backward trick: a vector-Jacobian product is linear in its
/// vector, so its derivative by that vector is the Jacobian-vector product.
Variables push_forward(const Call& call, const Variables& outputs, const Variables& v) {
  Variables probes;
  for (const Variable& output : outputs) {
    const DType dtype = is_floating(output.dtype()) ? output.dtype() : DType::float32;
    probes.push_back(full_like(output, 0, {.dtype = dtype, .requires_grad = true}));
  }
  return pull_back(pull_back(outputs, probes, call.inputs, true),
                   checked_vector(call.operation, v, "input", call.inputs), probes,
                   call.create_graph);
}

/// The Jacobians of one output, by a backward pass for each of its elements.
Variables jacobians_of(const Call& call, const Variable& output) {
  std::vector<Variables> rows(call.inputs.size());
  for (std::int64_t element = 0; output.requires_grad() && element < output.numel(); ++element) {
    const Variable unit = full_like(output, 0);
    unit.flatten()[element] = 1;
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
  return jacobians_of(call, call.outputs);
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
