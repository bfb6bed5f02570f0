#include <torch/torch.h>

int main() {
  torch::nn::Linear model(32, 4);
  torch::optim::Adam optimizer(model->parameters());
  const torch::Tensor inputs = torch::randn({64, 32});
  const torch::Tensor labels = torch::argmax(torch::randn({64, 4}), 1);
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    torch::cross_entropy_loss(model(inputs), labels).backward();
    optimizer.step();
  }
}
