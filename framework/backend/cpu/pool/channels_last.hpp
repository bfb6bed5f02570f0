#pragma once

#include <memory>

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// `CpuFuser::channels_last_pool`.
[[nodiscard]] std::unique_ptr<PreparedKernel> prepare_channels_last_pool(const Pooling& plan,
                                                                         const Tensor& input,
                                                                         const Tensor& out);

}  // namespace ember::detail::cpu
