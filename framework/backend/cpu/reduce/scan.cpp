// Running products, extremes, log-sum-exps and recurrences. Unlike a sum's, a line is never cut
// into chunks: the product of a chunk can overflow where the running product does not.

#include "framework/backend/formulas/scan.hpp"

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// The fewest elements per task.
constexpr std::int64_t fold_grain = 8192;
/// The most neighbouring lines that are scanned together.
constexpr std::int64_t fold_band = 256;

template <class Fold, class T>
typename Fold::State advance_fold(const scans::Lines<Fold, T>& lines, typename Fold::State state,
                                  std::int64_t offset, std::int64_t position) {
  state = Fold::combine(state, lines.state_of(lines.input[offset], offset, position));
  lines.out[offset] = lines.finish(state, offset);
  return state;
}

template <class Fold, class T>
void fold_line(scans::Lines<Fold, T> lines, std::int64_t start, std::int64_t length) {
  typename Fold::State state = Fold::identity();
  for (std::int64_t position = 0; position < length; ++position)
    state = advance_fold(lines, state, start + position * lines.step, position);
}

template <class Fold, class T>
void fold_neighbours(scans::Lines<Fold, T> lines, std::int64_t start, std::int64_t length,
                     std::int64_t width) {
  typename Fold::State states[fold_band];
  std::fill_n(states, width, Fold::identity());
  for (std::int64_t position = 0; position < length; ++position) {
    for (std::int64_t i = 0; i < width; ++i)
      states[i] = advance_fold(lines, states[i], start + position * lines.step + i, position);
  }
}

}  // namespace

void CpuBackend::scan(const Scan& plan) {
  if (plan.out.numel() == 0) return;
  const std::int64_t length = plan.out.size(1);
  const std::int64_t inner = plan.out.size(2);
  const std::int64_t bands = ceil_div(inner, fold_band);
  const std::int64_t grain = ceil_div(fold_grain, length * std::min(inner, fold_band));
  scans::with_lines(plan, [&](const auto& lines) {
    parallel_for(plan.out.size(0) * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task) {
        if (inner == 1) {
          fold_line(lines, task * length, length);
        } else {
          const std::int64_t column = task % bands * fold_band;
          fold_neighbours(lines, task / bands * length * inner + column, length,
                          std::min(fold_band, inner - column));
        }
      }
    });
  });
}

}  // namespace ember::detail::cpu
