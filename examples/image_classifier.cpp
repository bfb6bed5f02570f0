// A small convolutional network learns to tell Fashion-MNIST's ten kinds of clothing apart.

#include <ember.hpp>

#include <cstdint>
#include <cstdio>
#include <string>

#include "support/command_line.hpp"
#include "support/mnist.hpp"

using namespace ember;
namespace mnist = example::mnist;

namespace {

struct Settings {
  std::string data = mnist::default_folder;
  std::int64_t batch_size = 128;
  int epochs = 3;
  double lr = 1e-3;
  std::int64_t seed = 0;
  Device device;
};

nn::Sequential make_model() {
  return nn::Sequential(
      nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),   // 14 x 14
      nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),  // 7 x 7
      nn::Flatten(), nn::Linear(64 * 7 * 7, 128), nn::ReLU(), nn::Linear(128, 10));
}

void train(nn::Sequential& model, const mnist::Images& images, const Settings& settings) {
  optim::Adam optimizer(model.parameters(), {.lr = settings.lr});
  data::DataLoader loader(data::TensorDataset(images.pixels, images.labels),
                          {.batch_size = settings.batch_size, .shuffle = true});
  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    data::Progress bar("epoch " + std::to_string(epoch), loader.size());
    data::Metrics metrics;
    for (const auto& [pixels, labels] : loader) {
      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(pixels), labels);
      loss.backward();
      optimizer.step();

      metrics.add("loss", loss.item<double>(), labels.numel());
      bar.set(metrics.means());
      bar.advance();
    }
  }
}

double accuracy(nn::Sequential& model, const mnist::Images& images) {
  const NoGrad no_grad;
  model.eval();
  Variables predicted;
  for (const Variable& batch : split(images.pixels, 250))
    predicted.push_back(model(batch).argmax(1));
  return (cat(predicted) == images.labels).to(DType::float64).mean().item<double>();
}

mnist::Images read(const Settings& settings, const std::string& part) {
  const mnist::Images images = mnist::read(settings.data, part);
  return {images.pixels.to(settings.device), images.labels.to(settings.device)};
}

void run(const Settings& settings) {
  const mnist::Images training = read(settings, "train");
  const mnist::Images held_out = read(settings, "t10k");
  manual_seed(settings.seed);
  nn::Sequential model = make_model();
  model.to(settings.device);
  train(model, training, settings);
  std::printf("test accuracy: %.4f\n", accuracy(model, held_out));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Trains a small convolutional network on Fashion-MNIST or MNIST, and tests it.");
  cli.option("--data", settings.data, "The folder with the four IDX files, gzipped or not");
  cli.positive("--batch-size", settings.batch_size, "The images in a training step");
  cli.positive("--epochs", settings.epochs, "The passes over the training data");
  cli.positive("--lr", settings.lr, "Adam's learning rate");
  cli.option("--seed", settings.seed, "Seeds the initial weights and the shuffling");
  cli.device(settings.device);
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
