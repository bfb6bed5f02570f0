#pragma once

#include <memory>

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// `Fuser::product` on the host.
[[nodiscard]] std::unique_ptr<PreparedKernel> prepare_product(const FusedProduct& plan);

}  // namespace ember::detail::cpu
