#pragma once

#include <memory>

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// `Fuser::convolution` on the host.
[[nodiscard]] std::unique_ptr<PreparedKernel> prepare_convolution(const FusedConvolution& plan);

}  // namespace ember::detail::cpu
