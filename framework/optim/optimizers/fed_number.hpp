#pragma once

#include <functional>

#include "framework/optim/optimizer.hpp"

namespace ember::detail {

/// A 0-d float64 tensor with what `read` gives now. A replay calls `read` again, in order with the
/// optimizer's other actions and its schedules' steps.
[[nodiscard]] Tensor fed_number(optim::Optimizer& optimizer, Device device,
                                const std::function<double(const optim::Optimizer&)>& read);

}  // namespace ember::detail
