#pragma once

// What the arguments of kernels are made of. Each descriptor is unpacked whole, so this file does
// not compile until it knows of a new field.

#include <bit>
#include <cstdint>
#include <optional>
#include <ranges>
#include <type_traits>

#include "framework/backend/backend.hpp"
#include "framework/backend/plans/attention.hpp"
#include "framework/backend/plans/ctc.hpp"
#include "framework/backend/plans/linalg.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "framework/backend/plans/padding.hpp"
#include "framework/backend/plans/quantized.hpp"
#include "framework/backend/plans/recurrent.hpp"
#include "framework/backend/plans/sampling.hpp"
#include "framework/backend/plans/scan.hpp"

namespace ember::detail::compiler {

/// A kernel that writes a tensor reads none of it, and leaves none of it as it was.
enum class Access : std::uint8_t { read, write, update };

class OperandVisitor {
 public:
  /// Is given defined tensors only.
  virtual void tensor(Tensor& tensor, Access access) = 0;
  virtual void number(std::uint64_t /*bits*/) {}
  virtual void draw(RandomState& /*state*/) {}
  virtual void rule(UpdateRule& /*rule*/) {}

  /// A descriptor passes `access` on to those of its tensors that the kernel may write.
  template <class... Operands>
  void operator()(Access access, Operands&... operands) {
    (describe(*this, access, operands), ...);
  }
  template <class... Operands>
  void reads(Operands&... operands) {
    (*this)(Access::read, operands...);
  }

  /// Set while a step shows operands that it goes through once and in step, in the order of use.
  bool is_elementwise = false;

 protected:
  ~OperandVisitor() = default;
};

/// Calls `function(tensor, access)`.
template <class Function>
struct TensorVisitor final : OperandVisitor {
  explicit TensorVisitor(const Function& called) : function(called) {}
  void tensor(Tensor& tensor, Access access) override { function(tensor, access); }
  Function function;
};

/// A hash of numbers in their order. Two that differ in one number never agree.
struct Digest {
  template <class... Numbers>
  void add(Numbers... numbers) {
    (mix((std::uint64_t)numbers), ...);  // NOLINT(google-readability-casting): pointers too
  }
  /// All but where it lies.
  void add_layout(const Tensor& tensor) {
    add(tensor.dtype(), tensor.device().is_cpu(), tensor.device().index(), tensor.dim());
    for (int dim = 0; dim < tensor.dim(); ++dim) add(tensor.size(dim), tensor.stride(dim));
  }
  friend bool operator==(Digest, Digest) = default;

  std::uint64_t value = 1;

 private:
  void mix(std::uint64_t bits) {
    value = (value ^ bits) * 0x9E3779B97F4A7C15;
    value ^= value >> 29;
  }
};

template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
void describe(OperandVisitor& visit, Access /*access*/, const T& number) {
  visit.number(static_cast<std::uint64_t>(number));
}

inline void describe(OperandVisitor& visit, Access /*access*/, const double& number) {
  visit.number(std::bit_cast<std::uint64_t>(number));
}

inline void describe(OperandVisitor& visit, Access /*access*/, const Scalar& scalar) {
  const auto integer = scalar.to<std::int64_t>();
  const auto real = scalar.to<double>();
  visit.reads(integer, real);
}

inline void describe(OperandVisitor& visit, Access /*access*/, const DimSet& dims) {
  visit.number(std::bit_cast<std::uint32_t>(dims));
}

inline void describe(OperandVisitor& visit, Access access, Tensor& tensor) {
  visit.number(tensor.defined() ? 1 : 0);
  if (tensor.defined()) visit.tensor(tensor, access);
}

template <class T>
void describe(OperandVisitor& visit, Access access, std::optional<T>& optional) {
  visit.number(optional ? 1 : 0);
  if (optional) visit(access, *optional);
}

template <std::ranges::sized_range Range>
void describe(OperandVisitor& visit, Access access, Range& range) {
  visit.number(static_cast<std::uint64_t>(std::ranges::size(range)));
  for (auto& element : range) visit(access, element);
}

inline void describe(OperandVisitor& visit, Access /*access*/, RandomState& state) {
  visit.draw(state);
}

inline void describe(OperandVisitor& visit, Access /*access*/, UpdateRule& rule) {
  visit.rule(rule);
}

inline void describe(OperandVisitor& visit, Access /*access*/, Distribution& distribution) {
  auto& [kind, a, b, first] = distribution;
  visit.reads(kind, a, b, first);
}

inline void describe(OperandVisitor& visit, Access /*access*/, PadPlan& plan) {
  auto& [before, after, mode, value] = plan;
  visit.reads(before, after, mode, value);
}

inline void describe(OperandVisitor& visit, Access access, Reduce& plan) {
  auto& [kind, parameter, positions] = plan;
  visit(access, kind, parameter, positions);
}

inline void describe(OperandVisitor& visit, Access /*access*/, Softmax& plan) {
  auto& [dim, logarithm, gradient] = plan;
  visit.reads(dim, logarithm, gradient);
}

inline void describe(OperandVisitor& visit, Access access, CrossEntropy& plan) {
  auto& [kind, targets, weights, ignored, smoothing, saved_stats] = plan;
  visit.reads(kind, targets, weights, ignored, smoothing);
  visit(access, saved_stats);
}

inline void describe(OperandVisitor& visit, Access /*access*/, QuantizedMatrix& matrix) {
  auto& [codes, scale_offset, group_size] = matrix;
  visit.reads(codes, scale_offset, group_size);
}

inline void describe(OperandVisitor& visit, Access /*access*/, WindowAxis& axis) {
  auto& [input, kernel, stride, padding, padding_after, dilation, output] = axis;
  visit.reads(input, kernel, stride, padding, padding_after, dilation, output);
}

inline void describe(OperandVisitor& visit, Access /*access*/, Convolution& plan) {
  auto& [batch, groups, channels, filters, rank, axes] = plan;
  visit.reads(batch, groups, channels, filters, rank, axes);
}

inline void describe(OperandVisitor& visit, Access /*access*/, Pooling& plan) {
  auto& [kind, axes, adaptive, count_padding, divisor] = plan;
  visit.reads(kind, axes, adaptive, count_padding, divisor);
}

inline void describe(OperandVisitor& visit, Access access, GridSampling& plan) {
  auto& [rules, input, grid, out, upstream, input_gradient, grid_gradient] = plan;
  auto& [is_nearest, padding, align_corners] = rules;
  visit.reads(is_nearest, padding, align_corners, input, grid, upstream);
  visit(access, out, input_gradient, grid_gradient);
}

inline void describe(OperandVisitor& visit, Access /*access*/, Blend& plan) {
  auto& [sources, weights, transposed] = plan;
  visit.reads(sources, weights, transposed);
}

inline void describe(OperandVisitor& visit, Access access, Normalization& plan) {
  auto& [kind, groups, eps, input, weight, bias, mean, variance] = plan;
  visit.reads(kind, groups, eps, input, weight, bias);
  visit(kind == Normalization::Kind::fixed ? Access::read : access, mean, variance);
}

inline void describe(OperandVisitor& visit, Access access, NormalizationGradients& gradients) {
  auto& [upstream, input, affine] = gradients;
  visit.reads(upstream);
  visit(access, input, affine);
}

inline void describe(OperandVisitor& visit, Access access, Attention& plan) {
  auto& [settings, query, key, value, mask, out, saved_stats] = plan;
  auto& [scale, causal_offset, dropout] = settings;
  auto& [p, state, first_item] = dropout;
  visit.reads(scale, causal_offset, p, first_item, query, key, value, mask);
  if (p > 0) visit.draw(state);
  visit(access, out, saved_stats);
}

inline void describe(OperandVisitor& visit, Access access, AttentionGradients& gradients) {
  auto& [upstream, query, key, value, mask] = gradients;
  visit.reads(upstream);
  visit(Access::update, mask);
  visit(access, query, key, value);
}

inline void describe(OperandVisitor& visit, Access access, Scan& plan) {
  auto& [kind, reversed, input, factors, out, indices] = plan;
  visit.reads(kind, reversed, input, factors);
  visit(access, out, indices);
}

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

inline void describe(OperandVisitor& visit, Access access, RecurrentLayer& layer) {
  auto& [is_lstm, is_reversed, weight, bias, is_inside, first_hidden, first_cell, gates, hidden,
         cells, resettable] = layer;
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

inline void describe(OperandVisitor& visit, Access /*access*/, IndexRule& rule) {
  auto& [low, high, exempt, ascending] = rule;
  visit.reads(low, high, exempt, ascending);
}

inline void describe(OperandVisitor& visit, Access /*access*/, IndexCheck& check) {
  auto& [indices, rule] = check;
  visit.reads(indices, rule);
}

inline void describe(OperandVisitor& visit, Access access, Groups& groups) {
  auto& [keys, offsets, order] = groups;
  visit(access, keys, offsets, order);
}

inline void describe(OperandVisitor& visit, Access access, GatherReduce& plan) {
  auto& [kind, offsets, slots, order, rows, weights, skip, more_rows, only_where, counts, winners,
         scale_offset] = plan;
  visit.reads(kind, offsets, slots, order, rows, weights, skip, more_rows, only_where,
              scale_offset);
  visit(access, counts, winners);
}

inline void describe(OperandVisitor& visit, Access access, GatherTask& task) {
  auto& [plan, table, out] = task;
  visit.reads(table);
  visit(access, plan, out);
}

inline void describe(OperandVisitor& visit, Access /*access*/, MaxNorm& plan) {
  auto& [limit, order, skip] = plan;
  visit.reads(limit, order, skip);
}

inline void describe(OperandVisitor& visit, Access access, DeferredGradient& gradient) {
  auto& [rows, ids, skip, upstream, offsets, counts, weights, winners, by_frequency, is_reduced] =
      gradient;
  visit(access, rows, ids, skip, upstream, offsets, counts, weights, winners, by_frequency,
        is_reduced);
}

inline void describe(OperandVisitor& visit, Access access, UpdateTensors& tensors) {
  auto& [parameter, gradient, rows, every_row, states] = tensors;
  visit.reads(gradient, rows, every_row);
  visit(access, parameter, states);
}

inline void describe(OperandVisitor& visit, Access access, ParameterUpdate& update) {
  auto& [rule, tensors] = update;
  visit(access, rule, tensors);
}

inline void describe(OperandVisitor& visit, Access access, TableUpdate& table) {
  auto& [rule, tensors, gradient] = table;
  visit.reads(rule, gradient);
  visit(access, tensors);
}

}  // namespace ember::detail::compiler
