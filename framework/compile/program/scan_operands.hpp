#pragma once

#include "framework/backend/plans/scan.hpp"
#include "framework/compile/program/operands.hpp"

namespace ember::detail::compiler {

inline void describe(OperandVisitor& visit, Access access, Scan& plan) {
  auto& [kind, reversed, input, factors, out, indices] = plan;
  visit.reads(kind, reversed, input, factors);
  visit(access, out, indices);
}

}  // namespace ember::detail::compiler
