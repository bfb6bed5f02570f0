// Solves a differential equation with a neural network, and no data. A damped spring obeys
//
//     u'' + 2 d u' + w^2 u = 0,    u(0) = 1,    u'(0) = 0.
//
// The network maps a time to a position. `grad` gives its velocity and acceleration, the loss is
// how far those are from obeying the equation, and backward differentiates through all of it.

#include <ember.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>

#include "support/command_line.hpp"
#include "support/fingerprint.hpp"

using namespace ember;

namespace {

constexpr double damping = 0.5;  // d
constexpr double frequency = 4;  // w
constexpr double duration = 3;

struct Settings {
  std::int64_t width = 32;
  std::int64_t points = 64;
  int steps = 10000;
  double lr = 0.01;
  double tolerance = 1e-2;
  std::int64_t seed = 0;
  Device device;
};

Variable exact_position(const Variable& t) {
  const double ringing = std::sqrt(frequency * frequency - damping * damping);
  return exp(-damping * t) * (cos(ringing * t) + damping / ringing * sin(ringing * t));
}

struct Spring : nn::Module {
  nn::Sequential& layers;

  explicit Spring(std::int64_t width)
      : layers(child("layers",
                     nn::Sequential(nn::Linear(1, width), nn::Tanh(), nn::Linear(width, width),
                                    nn::Tanh(), nn::Linear(width, 1)))) {}

  /// Times [n, 1] to positions [n, 1]. The factor starts flat at 0, so whatever the layers give,
  /// the initial conditions hold.
  Variable operator()(const Variable& t) const {
    return 1 + square(tanh(2 * t)) * layers(2 * t - duration);
  }
};

/// Each position depends on its own time alone, so the gradient of their sum holds every slope.
Variable slope(const Variable& u, const Variable& t) {
  return grad(u.sum(), {t}, {.create_graph = true})[0];
}

Variable residual(const Spring& model, const Variable& t) {
  const Variable u = model(t);
  const Variable velocity = slope(u, t);
  return slope(velocity, t) + 2 * damping * velocity + frequency * frequency * u;
}

Variable times(std::int64_t count, Device device) {
  return linspace(0, duration, count, {.device = device}).unsqueeze(1);
}

void train(Spring& model, const Settings& settings) {
  optim::Adam optimizer(model.parameters(), {.lr = settings.lr});
  // A step is hundreds of tiny operations, so replaying them saves most of its time.
  const auto descend = compile([&](const Variables& /*inputs*/) {
    optimizer.zero_grad();
    const Variable t = times(settings.points, settings.device).requires_grad_();
    const Variable loss = residual(model, t).square().mean();
    loss.backward();
    optimizer.step();
    return loss.detach();
  });
  for (int step = 0; step < settings.steps; ++step) {
    optimizer.set_lr(settings.lr * (1 + std::cos(std::numbers::pi * step / settings.steps)) / 2);
    const Variable loss = descend({});
    if (step % 1000 == 0)
      std::printf("step %5d   mean squared residual %.2e\n", step, loss.item<double>());
  }
}

/// Prints some positions, and returns the largest error among many more than were trained on.
double test(const Spring& model, Device device) {
  const NoGrad no_grad;
  std::printf("\n%6s %9s %9s\n", "t", "network", "exact");
  for (const Variable& t : split(times(7, device), 1)) {
    std::printf("%6.2f %9.4f %9.4f\n", t.item<double>(), model(t).item<double>(),
                exact_position(t).item<double>());
  }
  const Variable t = times(1001, device);
  return max(abs(model(t) - exact_position(t))).item<double>();
}

void run(const Settings& settings) {
  manual_seed(settings.seed);
  Spring model(settings.width);
  model.to(settings.device);
  train(model, settings);
  example::print_fingerprint(model);
  const double error = test(model, settings.device);
  std::printf("\nlargest error: %.2e\n", error);
  if (!(error <= settings.tolerance)) throw Error("the error is above the tolerance");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Fits a network to the equation of a damped spring, and compares it with the exact "
      "solution.");
  cli.positive("--width", settings.width, "The units in each hidden layer");
  cli.positive("--points", settings.points, "The times at which the equation is enforced");
  cli.positive("--steps", settings.steps, "The training steps");
  cli.positive("--lr", settings.lr, "Adam's first learning rate, which decays to 0");
  cli.positive("--tolerance", settings.tolerance, "The largest error that counts as success");
  cli.option("--seed", settings.seed, "Seeds the initial weights");
  cli.device(settings.device);
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
