#pragma once

// What the back ends share in reducing a `DeferredGradient`.

#include "framework/backend/backend.hpp"

namespace ember::detail {

/// The reduction that gives a row for each of the groups of the gradient's ids. It has no `out`
/// yet.
[[nodiscard]] GatherTask gather_for(const DeferredGradient& gradient, const Groups& groups);

/// Builds the gradient, unless it is reduced already, and then takes the step.
void reduce_and_update(Backend& backend, const TableUpdate& table);

}  // namespace ember::detail
