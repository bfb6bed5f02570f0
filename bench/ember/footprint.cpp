#include <ember.hpp>

int main() {
  ember::nn::Linear model(32, 4);
  ember::optim::Adam optimizer(model.parameters());
  const ember::Variable inputs = ember::randn({64, 32});
  const ember::Variable labels = ember::argmax(ember::randn({64, 4}), 1);
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    ember::cross_entropy(model(inputs), labels).backward();
    optimizer.step();
  }
}
