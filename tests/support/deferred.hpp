#pragma once

// Training on a table, with and without a look at its gradient.

#include <functional>
#include <memory>

#include "tests/support/checks.hpp"

namespace ember::test {

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Variables&)>;

template <class Optimizer>
MakeOptimizer maker_of(const typename Optimizer::Options& options) {
  return
      [=](const Variables& parameters) { return std::make_unique<Optimizer>(parameters, options); };
}

inline std::vector<MakeOptimizer> table_optimizers() {
  return {maker_of<optim::SGD>({.lr = 0.1}),
          maker_of<optim::SGD>({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1}),
          maker_of<optim::Adagrad>({.lr = 0.1, .weight_decay = 0.1, .lazy_decay = true}),
          maker_of<optim::RowwiseAdagrad>({.lr = 0.1}),
          maker_of<optim::RowwiseAdagrad>({.lr = 0.1, .weight_decay = 0.1}),
          maker_of<optim::SparseAdam>({.lr = 0.1})};
}

struct TableRun {
  Device device = {};
  DType dtype = DType::float32;
  std::int64_t ids = 200;
  int passes = 1;
  bool clips = false;

  /// The table after two steps. Each pass looks it up in another way, some of them twice. Half of
  /// the ids are one row.
  [[nodiscard]] Numbers trained(const MakeOptimizer& make, bool reads_gradient) const {
    manual_seed(3);
    const auto draw = [&](const Shape& shape) { return randn(shape).to(dtype).to(device); };
    const Variable table = draw({1000, 19}).requires_grad_();
    const auto optimizer = make({table});
    if (reads_gradient) table.register_hook([](const Variable& g) { CHECK(g.is_coalesced()); });
    for (int step = 0; step < 2; ++step) {
      optimizer->zero_grad({.set_to_none = false});
      for (int pass = 0; pass < passes; ++pass) {
        const Variable picks =
            where(rand({ids / 4, 4}) < 0.5, 7, randint(0, 60, {ids / 4, 4})).to(device);
        Variable rows =
            embedding_bag(picks, table, {},
                          {.scale_grad_by_freq = pass == 2,
                           .mode = static_cast<BagMode>((step + pass) % 3),
                           .sparse = true,
                           .per_sample_weights = step == 0 ? Variable() : draw(picks.shape()),
                           .padding_idx = 3});
        if (pass % 2 == 1) rows = rows + embedding(picks.select(1, 0), table, {.sparse = true});
        rows.backward(draw(rows.shape()));
        if (reads_gradient) CHECK(table.grad().nnz() <= 60);
      }
      if (clips) {
        optim::clip_grad_norm({table}, 2);
        optim::clip_grad_value({table}, 0.1);
      }
      optimizer->step();
    }
    return numbers(table);
  }

  void check_reading_changes_nothing() const {
    for (const MakeOptimizer& make : table_optimizers()) {
      INFO(dtype, ", ", ids, " ids, ", passes, " passes, clipping ", clips);
      CHECK((trained(make, false) == trained(make, true)));
    }
  }
};

}  // namespace ember::test
