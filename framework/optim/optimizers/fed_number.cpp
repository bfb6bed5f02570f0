#include "framework/optim/optimizers/fed_number.hpp"

#include <new>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail {

Tensor fed_number(optim::Optimizer& optimizer, Device device,
                  const std::function<double(const optim::Optimizer&)>& read) {
  if (capture_listener == nullptr) return filled({}, read(optimizer), DType::float64, device);
  // A fill would keep its value, but an update's rule is fed anew to each replay, and to a GPU's
  // graph. A step of SGD from 0, on a gradient of -1, leaves exactly its rate.
  const UpdateTensors tensors{.parameter = filled({}, 0, DType::float64, device),
                              .gradient = filled({}, -1, DType::float64, device)};
  const auto rule = [self = OptimizerRef(optimizer), read] {
    return UpdateRule{.kind = UpdateRule::Kind::sgd, .lr = read(*self)};
  };
  capture_listener->log_rule({"next_number", &optimizer,
                              [rule](void* value) { new (value) UpdateRule(rule()); },
                              [](const void* /*value*/) {}});
  backend_for(device).update(rule(), tensors);
  return tensors.parameter;
}

}  // namespace ember::detail
