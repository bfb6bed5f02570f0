// Regression with a Gaussian process. The covariance of two observations is
//
//     signal^2 exp(-|(x - x') / lengths|^2 / 2),    plus noise^2 for an observation with itself.
//
// L-BFGS fits the lengths, the signal and the noise to the marginal likelihood, whose gradient
// passes through a Cholesky factorisation.

#include <ember.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>
#include <string>

#include "support/command_line.hpp"

using namespace ember;

namespace {

struct GaussianProcess : nn::Module {
  Variable& log_lengths = parameter("log_lengths", zeros({2}));
  Variable& log_signal = parameter("log_signal", zeros({}));
  Variable& log_noise = parameter("log_noise", zeros({}));

  Variable covariance(const Variable& a, const Variable& b) const {
    const Variable lengths = exp(log_lengths);
    return exp(2 * log_signal - square(cdist(a / lengths, b / lengths)) / 2);
  }

  /// The lower triangular factor of the observations' covariance.
  Variable factor(const Variable& x) const {
    const Variable variance = exp(2 * log_noise) + 1e-6;  // which keeps it positive definite
    return linalg::cholesky(covariance(x, x) + variance * eye(x.size(0), {x.dtype(), x.device()}));
  }

  static Variable whiten(const Variable& factor, const Variable& columns) {
    return linalg::solve_triangular(factor, columns, linalg::Triangle::lower);
  }

  /// The negative log marginal likelihood, for each observation.
  Variable loss(const Variable& x, const Variable& y) const {
    const Variable l = factor(x);
    return (square(whiten(l, y)).mean() + std::log(2 * std::numbers::pi)) / 2 +
           log(diagonal(l)).mean();
  }

  /// The mean and the standard deviation of the function at `queries`, given `y` at `x`.
  Variables predict(const Variable& x, const Variable& y, const Variable& queries) const {
    const NoGrad no_grad;
    const Variable l = factor(x);
    const Variable shared = whiten(l, covariance(x, queries));
    return {(shared * whiten(l, y)).sum(0), sqrt(exp(2 * log_signal) - square(shared).sum(0))};
  }
};

/// It changes quickly with the first coordinate, and slowly with the second.
Variable truth(const Variable& x) { return sin(3 * x.select(1, 0)) + cos(x.select(1, 1)); }

void run(std::int64_t points, Device device, const std::string& path) {
  const auto placed = [&](const Variable& drawn) { return drawn.to(device, DType::float64); };
  const Variable x = placed(4 * rand({points, 2}) - 2);
  const Variable y = (truth(x) + 0.1 * placed(randn({points}))).unsqueeze(1);
  const Variable queries = placed(4 * rand({500, 2}) - 2);

  GaussianProcess process;
  process.to(DType::float64);
  process.to(device);
  optim::LBFGS optimizer(process.parameters(),
                         {.max_iter = 100, .line_search_fn = optim::LineSearch::strong_wolfe});
  int evaluations = 0;
  optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = process.loss(x, y);
    loss.backward();
    std::printf("evaluation %2d   loss %.10f\n", ++evaluations, loss.item());
    return loss;
  });

  const Variables posterior = process.predict(x, y, queries);
  const Variable error = abs(posterior[0] - truth(queries));
  std::printf("\nlengths %.3f and %.3f, signal %.3f, noise %.3f\n",
              exp(process.log_lengths[0]).item(), exp(process.log_lengths[1]).item(),
              exp(process.log_signal).item(), exp(process.log_noise).item());
  std::printf("mean error %.3f; %.0f%% of the truth is within two standard deviations\n",
              error.mean().item(), 100 * (error < 2 * posterior[1]).to(x.dtype()).mean().item());
  if (path.empty()) return;
  io::save_safetensors(io::pack({{"process", process},
                                 {"x", x},
                                 {"y", y},
                                 {"queries", queries},
                                 {"mean", posterior[0]},
                                 {"stddev", posterior[1]}}),
                       path);
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t points = 200;
  std::int64_t seed = 0;
  std::string path;
  Device device;
  example::CommandLine cli("Fits a Gaussian process to noisy values of a function, with L-BFGS.");
  cli.positive("--points", points, "The observations");
  cli.option("--seed", seed, "Seeds the data");
  cli.option("--save", path, "A safetensors file for the data, the fit and its predictions");
  cli.device(device);
  cli.parse(argc, argv);
  manual_seed(seed);
  return example::run([&] { run(points, device, path); });
}
