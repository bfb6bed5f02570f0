#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "framework/core/function_ref.hpp"
#include "framework/optim/optimizer.hpp"

namespace ember::optim {

/// How `LBFGS` chooses the length of a step: it is `lr`, or is searched for from there.
enum class LineSearch : std::uint8_t { none, strong_wolfe };

/// The options of `LBFGS`. The limits are those of one `step`.
struct LBFGSOptions {
  double lr = 1;
  std::int64_t max_iter = 20;
  std::optional<std::int64_t> max_eval = {};  ///< calls of the closure; unset is `max_iter * 5 / 4`
  double tolerance_grad = 1e-7;               ///< stops once no element of the gradient is larger
  double tolerance_change = 1e-9;             ///< stops once the loss or the parameters move less
  std::int64_t history_size = 100;            ///< each entry is twice as large as the parameters
  LineSearch line_search_fn = LineSearch::none;
  bool maximize = false;
};

/// Limited-memory BFGS, a quasi-Newton method for smooth losses without noise. Its parameters are
/// one group, on one device.
///
///     optim::LBFGS optimizer(parameters, {.line_search_fn = optim::LineSearch::strong_wolfe});
///     optimizer.step([&] {
///       optimizer.zero_grad();
///       const Variable loss = mse_loss(model(x), y);
///       loss.backward();
///       return loss;
///     });
class LBFGS : public Optimizer {
 public:
  using Options = LBFGSOptions;

  explicit LBFGS(const Variables& parameters, const Options& options = {});

  /// Takes up to `max_iter` iterations, and returns the loss from before them. `closure` clears the
  /// gradients, calls `backward` and returns the loss. If it throws, the step is undone.
  Variable step(FunctionRef<Variable()> closure);

  /// The options as they are now.
  [[nodiscard]] const Options& options() const;

  using Optimizer::lr;
  [[nodiscard]] double lr(std::size_t group) const final;

 private:
  void take_step() final;
  [[nodiscard]] Slot planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                  detail::LoadPlan& plan) const final;
  void adjust(std::size_t group, double lr, std::optional<double> momentum) final;
  [[nodiscard]] StateDict save_options() const final;
  [[nodiscard]] OptionsLoad plan_options(const StateDict& state) const final;

  Options options_;
};

}  // namespace ember::optim
