#pragma once

// What the arguments of the recurrent and CTC kernels are made of; see operands.hpp.

#include "framework/backend/plans/ctc.hpp"
#include "framework/backend/plans/recurrent.hpp"
#include "framework/compile/program/operands.hpp"

namespace ember::detail::compiler {

inline void describe(OperandVisitor& visit, Access access, RecurrentStep& step) {
  auto& [is_lstm, is_reversed, weight, bias, is_inside, first_hidden, first_cell, gates, hidden,
         cells, resettable] = step;
  visit.reads(is_lstm, is_reversed, weight, bias, is_inside, first_hidden, first_cell);
  visit(access == Access::read ? Access::read : Access::update, gates);
  visit(access, hidden, cells, resettable);
}

inline void describe(OperandVisitor& visit, Access access, RecurrentGradients& gradients) {
  auto& [output, last_hidden, last_cell, input_product, hidden_product, first_hidden, first_cell] =
      gradients;
  visit.reads(output, last_hidden, last_cell);
  visit(access, input_product, hidden_product, first_hidden, first_cell);
}

inline void describe(OperandVisitor& visit, Access access, Ctc& plan) {
  auto& [blank, log_probs, labels, starts, input_lengths, target_lengths, losses, log_alpha,
         upstream, gradient] = plan;
  visit.reads(blank, log_probs, labels, starts, input_lengths, target_lengths, upstream);
  visit(gradient.defined() ? Access::read : access, losses, log_alpha);
  visit(Access::update, gradient);
}

}  // namespace ember::detail::compiler
