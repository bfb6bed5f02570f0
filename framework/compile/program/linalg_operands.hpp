#pragma once

#include "framework/backend/plans/linalg.hpp"
#include "framework/compile/program/operands.hpp"

namespace ember::detail::compiler {

inline void describe(OperandVisitor& visit, Access access, Factorization& plan) {
  auto& [kind, vectors, input, factors, left, right, values, pivots, status] = plan;
  visit.reads(kind, vectors, input);
  visit(access, factors, left, right, values, pivots, status);
}

inline void describe(OperandVisitor& visit, Access access, LinearSystem& system) {
  auto& [kind, transposed, unit_diagonal, matrices, pivots, right_sides, solutions] = system;
  visit.reads(kind, transposed, unit_diagonal, matrices, pivots, right_sides);
  visit(access, solutions);
}

}  // namespace ember::detail::compiler
