#pragma once

#include "framework/testing/checks/probe.hpp"

namespace ember::detail {

/// Which derivatives are checked.
enum class Order : bool {
  first,
  /// Backward's own gradients, which may well be constant.
  second,
};

/// Compares backward with central differences. The unknowns must be float64.
GradcheckReport check_jacobian(const Subject& subject, const GradcheckOptions& options,
                               Order order);

/// Compares the gradients of `create_graph` with those of a plain backward.
GradcheckReport check_recorded_backward(const Subject& subject, const GradcheckOptions& options);

/// Of either sign and never near 0, so that no term drops out of a weighted sum.
[[nodiscard]] Numbers random_weights(std::int64_t count, Generator& generator);

}  // namespace ember::detail
