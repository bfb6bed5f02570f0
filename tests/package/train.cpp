// Fits a line, and fails unless the fit is good.
#include <cstdio>
#include <ember.hpp>

int main() {
  using namespace ember;
  const Variable x = randn({64, 1});
  const Variable y = 3 * x + 2;
  nn::Linear model(1, 1);
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  Variable loss;
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    const Variable error = model(x) - y;
    loss = (error * error).mean();
    loss.backward();
    optimizer.step();
  }
  std::printf("loss: %g\n", loss.item<float>());
  return loss.item<float>() < 1e-6F ? 0 : 1;
}
