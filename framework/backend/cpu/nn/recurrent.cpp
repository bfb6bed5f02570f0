// LSTM and GRU. At each time step a task multiplies the state by the weights of a block of units,
// and finishes their gates while the product is in L1. The weights are packed once, and a thread
// meets the same blocks at every step, so they stay in its L2. The gates' operands do not, so
// the product prefetches them.

#include <algorithm>
#include <optional>
#include <vector>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/gemm/gemm_kernels.hpp"
#include "framework/backend/cpu/nn/rounds.hpp"
#include "framework/backend/formulas/gate_operands.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

#define EMBER_FORMULA HWY_INLINE
#include "framework/backend/formulas/gates-inl.hpp"
#undef EMBER_FORMULA

/// A vector of units, or the `count` that are left.
struct Units {
  std::int64_t count;

  template <class S>
  HWY_INLINE Pack<Widened<S>> operator()(const S* from) const {
    return load(from, count);
  }
  template <class S>
  HWY_INLINE void put(Pack<Widened<S>> value, S* to) const {
    store(value, to, count);
  }
};

// Each takes the units from `first` to `last` of one sequence.

template <class S>
void forward_row(const GateOperands<S>& layer, std::int64_t item, std::int64_t first,
                 std::int64_t last, const Widened<S>* product, std::int64_t pitch) {
  for (std::int64_t unit = first; unit < last; unit += Pack<Widened<S>>::lanes)
    gates_forward(Units{last - unit}, layer, item, unit, product + (unit - first), pitch);
}

template <class S>
void backward_row(const GateOperands<S>& layer, const GateGradients<S>& of, std::int64_t time,
                  std::int64_t row, std::int64_t first, std::int64_t last) {
  for (std::int64_t unit = first; unit < last; unit += Pack<Widened<S>>::lanes)
    gates_backward(Units{last - unit}, layer, of, time, row, unit);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {
namespace {

constexpr std::int64_t block_units = 64;
constexpr std::int64_t max_tile_rows = 24;

/// Some sequences, and the units from `first` to `last`.
struct StateTile {
  std::int64_t block;
  std::int64_t first;
  std::int64_t last;
  std::int64_t row;
  std::int64_t rows;
};

class StateTiles {
 public:
  explicit StateTiles(const RecurrentLayer& layer)
      : batch_(layer.hidden.size(1)),
        units_(layer.hidden.size(2)),
        gates_(layer.gates.size(2) / units_),
        rows_(ceil_div(batch_, ceil_div(batch_, max_tile_rows))) {}

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t blocks() const { return ceil_div(units_, block_units); }

  /// Calls `body(round, tile, ahead)` for each tile, once its sequences have finished the round
  /// before. `ahead` comes empty.
  template <class Body>
  void sweep(std::int64_t rounds, const Body& body) const {
    const std::int64_t bands = ceil_div(batch_, rows_);
    const std::int64_t tiles = blocks() * bands;
    // A lone block waits for no other, so its rounds are one piece of work.
    const std::int64_t cost = gates_ * product_cost(rows_, std::min(block_units, units_), units_) *
                              (blocks() == 1 ? rounds : 1);
    const std::int64_t workers = std::min<std::int64_t>(
        get_num_threads(), ceil_div(tiles, ceil_div(min_parallel_cost, cost)));
    Rounds progress(blocks(), bands);
    parallel_for(workers, 1, [&](std::int64_t worker, std::int64_t /*end*/) {
      Lookahead ahead;
      const auto take = [&](std::int64_t round, std::int64_t block, std::int64_t band) {
        const std::int64_t first = block * block_units, row = band * rows_;
        const std::int64_t last = std::min(first + block_units, units_);
        ahead.clear();
        body(round, {block, first, last, row, std::min(rows_, batch_ - row)}, ahead);
      };
      for (std::int64_t round = 0; round < rounds; ++round) {
        for (std::int64_t i = tiles * worker / workers; i < tiles * (worker + 1) / workers; ++i) {
          progress.reach(round, i % bands, take);
          progress.attempt(round, i / bands, i % bands, take);
        }
      }
      for (std::int64_t band = 0; band < bands; ++band) progress.reach(rounds, band, take);
    });
  }

 private:
  std::int64_t batch_;
  std::int64_t units_;
  std::int64_t gates_;
  std::int64_t rows_;
};

/// A block's columns of the right operand of every step's product.
template <class S>
class WeightBlock {
 public:
  using T = Widened<S>;

  /// `b` is [depth, units]. Packing does not pay for a lone step.
  void prepare(Matrix<const S> b, std::int64_t depth, std::int64_t units, std::int64_t block,
               std::int64_t rows, bool is_reused) {
    b_ = b.from(0, block * block_units);
    depth_ = depth;
    columns_ = std::min(block_units, units - block * block_units);
    if constexpr (!std::same_as<S, Float16>) {
      const Product<S> product{
          .m = rows, .n = columns_, .k = depth, .a = {nullptr, depth}, .b = b_};
      if (const std::int64_t size = is_reused ? packed_size(product) : 0; size > 0)
        panels_ = pack_b(product, room_.emplace(size).data());
    }
  }

  [[nodiscard]] bool prefetches() const {
    return std::floating_point<S> && panels_.data != nullptr;
  }

  /// `a` has contiguous rows.
  void multiply(const S* a, std::int64_t rows, Matrix<T> c, Matrix<const T> addend,
                CacheLines ahead) const {
    const Product<S, T> product{rows, columns_, depth_, {a, depth_}, b_, c, addend};
    if constexpr (std::floating_point<S>) {
      if (prefetches()) return multiply_fetching(product, panels_, ahead);
    }
    gemm(product, panels_);
  }

 private:
  Matrix<const S> b_;
  std::int64_t depth_ = 0;
  std::int64_t columns_ = 0;
  std::optional<Scratch<S>> room_;
  PackedPanels<S> panels_;
};

/// Adds a tile's part of the rows at `first`, each of which has `gates` times `units` elements.
template <class T>
void add_rows(Lookahead& ahead, const StateTile& tile, const T* first, std::int64_t units,
              std::int64_t gates = 1) {
  ahead.add(Matrix<const T>{first + tile.first, units}, tile.rows * gates, tile.last - tile.first);
}

template <class S>
void sweep_forward(const RecurrentLayer& plan) {
  using T = Widened<S>;
  const GateOperands<S> layer(plan);
  const StateTiles tiles(plan);
  const std::int64_t gates = layer.gate_count();
  const std::int64_t units = layer.units;
  const Matrix<const S> transposed{plan.weight.data<const S>(), 1, units};
  std::vector<WeightBlock<S>> weights(static_cast<std::size_t>(tiles.blocks() * gates));
  const auto prepare = [&](std::int64_t i, std::int64_t /*end*/) {
    weights[i].prepare(transposed.from(0, i % gates * units), units, units, i / gates, tiles.rows(),
                       plan.steps() > 1);
  };
  parallel_for(std::ssize(weights), 1, prepare);

  const auto finish_row = EMBER_FOR_TARGET(forward_row<S>);
  tiles.sweep(plan.steps(), [&](std::int64_t count, const StateTile& tile, Lookahead& ahead) {
    constexpr std::int64_t pitch = max_tile_rows * block_units;
    alignas(64) T products[4 * pitch];
    const std::int64_t item = layer.item(plan.time_of(count), tile.row);
    const WeightBlock<S>* const own = &weights[tile.block * gates];
    if (own->prefetches()) {
      add_rows(ahead, tile, layer.gates + item * gates * units, units, gates);
      add_rows(ahead, tile, layer.cells + layer.after(item), units);
      add_rows(ahead, tile, layer.hidden + layer.after(item), units);
    }
    ahead.divide(gates);
    for (std::int64_t gate = 0; gate < gates; ++gate) {
      own[gate].multiply(layer.hidden + layer.before(item), tile.rows,
                         {products + gate * pitch, block_units}, {}, ahead.take_share());
    }
    for (std::int64_t i = 0; i < tile.rows; ++i)
      finish_row(layer, item + i, tile.first, tile.last, products + i * block_units, pitch);
  });
}

template <class S>
void sweep_backward(const RecurrentLayer& plan, const RecurrentGradients& gradients) {
  const GateOperands<S> layer(plan);
  const GateGradients<S> of(gradients);
  const StateTiles tiles(plan);
  const std::int64_t depth = plan.weight.size(0);
  std::vector<WeightBlock<S>> weights(static_cast<std::size_t>(tiles.blocks()));
  parallel_for(tiles.blocks(), 1, [&](std::int64_t block, std::int64_t /*end*/) {
    weights[block].prepare({plan.weight.data<const S>(), layer.units}, depth, layer.units, block,
                           tiles.rows(), plan.steps() > 1);
  });

  // A round takes the product of one step, and then the gates of the step before it.
  const auto finish_row = EMBER_FOR_TARGET(backward_row<S>);
  const std::int64_t steps = plan.steps();
  const std::int64_t units = layer.units;
  tiles.sweep(steps + 1, [&](std::int64_t round, const StateTile& tile, Lookahead& ahead) {
    const std::int64_t count = steps - round;
    if (count > 0 && weights[tile.block].prefetches()) {
      const std::int64_t item = layer.item(plan.time_of(count - 1), tile.row);
      add_rows(ahead, tile, layer.gates + item * depth, units, layer.gate_count());
      add_rows(ahead, tile, layer.cells + layer.before(item), units);
      add_rows(ahead, tile, of.output + item * units, units);
      add_rows(ahead, tile, of.input_product + item * depth, units, layer.gate_count());
    }
    ahead.divide(1);
    if (count < steps) {
      const auto carried = Matrix<Widened<S>>{of.hidden, units}.from(tile.row, tile.first);
      const S* later = of.hidden_product + layer.item(plan.time_of(count), tile.row) * depth;
      weights[tile.block].multiply(later, tile.rows, carried, carried.as_input(),
                                   ahead.take_share());
    }
    for (std::int64_t i = 0; count > 0 && i < tile.rows; ++i)
      finish_row(layer, of, plan.time_of(count - 1), tile.row + i, tile.first, tile.last);
  });
}

}  // namespace

void CpuBackend::recur(const RecurrentLayer& step) {
  if (step.gates.numel() == 0) return;
  copy(step.first_hidden, step.state_after(step.hidden, 0));
  copy(step.first_cell, step.state_after(step.cells, 0));
  dispatch_floating("recur", step.weight.dtype(), [&]<class S>() { sweep_forward<S>(step); });
}

void CpuBackend::recur_backward(const RecurrentLayer& step, const RecurrentGradients& gradients) {
  if (step.gates.numel() == 0) return;
  copy(gradients.last_hidden, gradients.first_hidden);
  if (step.is_lstm) copy(gradients.last_cell, gradients.first_cell);
  dispatch_floating("recur", step.weight.dtype(),
                    [&]<class S>() { sweep_backward<S>(step, gradients); });
}

}  // namespace ember::detail::cpu
#endif
