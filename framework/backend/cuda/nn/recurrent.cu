// LSTM and GRU: at each time step, one product and one kernel with a thread for each unit.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/formulas/gate_operands.hpp"

namespace ember::detail::cuda {
namespace {

#define EMBER_FORMULA __device__
#include "framework/backend/formulas/gates-inl.hpp"
#undef EMBER_FORMULA

struct OneUnit {
  template <class S>
  __device__ Widened<S> operator()(const S* from) const {
    return cast<Widened<S>>(*from);
  }
  template <class S>
  __device__ void put(Widened<S> value, S* to) const {
    *to = cast<S>(value);
  }
};

template <class S>
__global__ void gates_forward_kernel(GateOperands<S> layer, std::int64_t time, const S* product) {
  for (std::int64_t i = thread_index(); i < layer.batch * layer.units; i += thread_count()) {
    const std::int64_t row = i / layer.units;
    const std::int64_t unit = i % layer.units;
    gates_forward(OneUnit(), layer, layer.item(time, row), unit,
                  product + row * layer.gate_count() * layer.units + unit, layer.units);
  }
}

/// Adds the `product` of the step after this one, unless it is null. A `time` of -1 has no gates.
template <class S>
__global__ void gates_backward_kernel(GateOperands<S> layer, GateGradients<S> of, std::int64_t time,
                                      const S* product) {
  for (std::int64_t i = thread_index(); i < layer.batch * layer.units; i += thread_count()) {
    if (product != nullptr) of.hidden[i] += cast<Widened<S>>(product[i]);
    if (time >= 0) gates_backward(OneUnit(), layer, of, time, i / layer.units, i % layer.units);
  }
}

template <class S>
void sweep_forward(Backend& backend, Queue& queue, const RecurrentLayer& plan) {
  const GateOperands<S> layer(plan);
  const Tensor weight = plan.weight.transpose(0, 1);
  const Tensor product = plan.gates.select(0, 0).empty_like(weight.dtype());
  for (std::int64_t count = 0; count < plan.steps(); ++count) {
    backend.matmul(plan.state_after(plan.hidden, count), weight, {}, product);
    launch(queue, gates_forward_kernel<S>, grid_for(layer.batch * layer.units), layer,
           plan.time_of(count), product.data<const S>());
  }
}

template <class S>
void sweep_backward(Backend& backend, Queue& queue, const RecurrentLayer& plan,
                    const RecurrentGradients& gradients) {
  const GateOperands<S> layer(plan);
  const GateGradients<S> of(gradients);
  const Tensor product = gradients.first_hidden.empty_like(plan.weight.dtype());
  for (std::int64_t count = plan.steps(); count >= 0; --count) {
    const S* later = nullptr;
    if (count < plan.steps()) {
      backend.matmul(gradients.of_hidden_product().select(0, plan.time_of(count)), plan.weight, {},
                     product);
      later = product.data<const S>();
    }
    const std::int64_t time = count > 0 ? plan.time_of(count - 1) : -1;
    launch(queue, gates_backward_kernel<S>, grid_for(product.numel()), layer, of, time, later);
  }
}

}  // namespace

void CudaBackend::recur(const RecurrentLayer& step) {
  if (step.gates.numel() == 0) return;
  copy(step.first_hidden, step.state_after(step.hidden, 0));
  copy(step.first_cell, step.state_after(step.cells, 0));
  dispatch_floating("recur", step.weight.dtype(),
                    [&]<class S>() { sweep_forward<S>(*this, queue_, step); });
}

void CudaBackend::recur_backward(const RecurrentLayer& step, const RecurrentGradients& gradients) {
  if (step.gates.numel() == 0) return;
  copy(gradients.last_hidden, gradients.first_hidden);
  if (step.is_lstm) copy(gradients.last_cell, gradients.first_cell);
  dispatch_floating("recur", step.weight.dtype(),
                    [&]<class S>() { sweep_backward<S>(*this, queue_, step, gradients); });
}

}  // namespace ember::detail::cuda
