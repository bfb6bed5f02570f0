#pragma once

// How a rule gives the engine a table's gradient without building it.

#include <variant>
#include <vector>

#include "framework/autograd/tape/recorder.hpp"
#include "framework/backend/plans/rows.hpp"

namespace ember::detail {

/// A rule may return a vector of these. A deferred gradient has its input's shape and dtype. If
/// it may outlive the backward pass, nobody else can change what it is made from.
using TableGradient = std::variant<Variable, DeferredGradient>;

struct DeferredResults {
  struct Entry {
    const Variable* result;  ///< whose place it takes
    DeferredGradient gradient;
  };
  std::vector<Entry> entries;
};

void set_rule_results(const RuleCall& call, std::vector<TableGradient> gradients);

}  // namespace ember::detail
