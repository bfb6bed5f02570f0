#pragma once

#include "tests/support/checks.hpp"

namespace ember::test {

/// Rosenbrock's valley in three dimensions, split over two parameters.
struct Rosenbrock {
  explicit Rosenbrock(Device device = {}, DType dtype = DType::float64)
      : a(from_values<double>({-1.2, 1}).to(device, dtype).requires_grad_()),
        b(full({}, 0.5, {dtype, device}).requires_grad_()) {}

  Variable step(optim::LBFGS& optimizer) {
    return optimizer.step([&] {
      optimizer.zero_grad();
      const Variable walls = square(a[1] - square(a[0])) + square(b - square(a[1]));
      Variable loss = (optimizer.options().maximize ? -1 : 1) * (square(1 - a).sum() + 100 * walls);
      loss.backward();
      if (++evaluations == failing_evaluation) throw Error("the closure failed");
      return loss;
    });
  }

  [[nodiscard]] Variable point() const {
    return cat({a, b.unsqueeze(0)}).detach().to(Device::cpu());
  }

  Variable a;
  Variable b;
  int evaluations = 0;
  int failing_evaluation = 0;
};

/// The points and counts are those of `torch.optim.LBFGS`.
inline void check_lbfgs_iterates(Device device) {
  constexpr auto wolfe = optim::LineSearch::strong_wolfe;
  struct Case {
    optim::LBFGSOptions options;
    int steps;
    int evaluations;
    Numbers point;
    double tolerance = 1e-9;
  };
  const std::vector<Case> cases{
      {{.lr = 0.5, .max_iter = 4},
       3,
       12,
       {-0.8648431186841403, 0.7679470412596157, 0.6043415073137611}},
      {{.max_iter = 5, .history_size = 2, .line_search_fn = wolfe},
       3,
       18,
       {-0.7391221863571781, 0.5659950160361099, 0.315415859766446}},
      // Steps that are too short, too long, and too long for the evaluations that are left.
      {{.lr = 1e-3, .max_iter = 6, .max_eval = 30, .line_search_fn = wolfe},
       2,
       51,
       {-0.6695372022505468, 0.4580826956756248, 0.17850212833900592}},
      {{.lr = 50, .max_iter = 4, .max_eval = 30, .line_search_fn = wolfe},
       2,
       31,
       {-0.710262201934973, 0.5144901185900939, 0.2315801429974579}},
      {{.lr = 20, .max_iter = 9, .max_eval = 3, .line_search_fn = wolfe}, 3, 12, {-1.2, 1, 0.5}},
      {{.max_iter = 1, .line_search_fn = wolfe},
       4,
       8,
       {-0.8896615426878411, 0.777316363916651, 0.6265038892153578}},
      {{.max_iter = 6, .line_search_fn = wolfe, .maximize = true},
       1,
       7,
       {-0.8811778780789083, 0.7865502618516509, 0.6221087093192423}},
      // Over this many iterations, one rounding at the start moves PyTorch's point by 2e-10 and
      // 2e-7.
      {{.max_iter = 200, .tolerance_grad = 1e-3, .line_search_fn = wolfe},
       2,
       61,
       {0.9999990208051008, 0.9999987138752267, 0.999997146960533},
       1e-7},
      {{.max_iter = 200, .tolerance_change = 1e-3, .line_search_fn = wolfe},
       1,
       55,
       {0.993938502653373, 0.9872833634219355, 0.9739358761723121},
       1e-4},
  };
  for (const Case& next : cases) {
    INFO("case ", &next - cases.data());
    Rosenbrock problem(device);
    optim::LBFGS optimizer({problem.a, problem.b}, next.options);
    CHECK(abs(problem.step(optimizer)).item() == doctest::Approx(49.2));
    for (int i = 1; i < next.steps; ++i) (void)problem.step(optimizer);
    CHECK(problem.evaluations == next.evaluations);
    CHECK(
        check_close(problem.point(), from_values(next.point), {.rtol = 0, .atol = next.tolerance}));
  }
}

}  // namespace ember::test
