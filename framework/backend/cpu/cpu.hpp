#pragma once

#include "framework/backend/backend.hpp"

namespace ember::detail::cpu {

/// The kernels on the host. Each folder here defines a family of them.
class CpuBackend final : public Backend {
 public:
#include "framework/backend/runtime/overrides-inl.hpp"

  void pad(const PadPlan& plan, const Tensor& from, const Tensor& to) override;
};

}  // namespace ember::detail::cpu
