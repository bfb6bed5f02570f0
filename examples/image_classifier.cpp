// A small convolutional network learns to tell Fashion-MNIST's ten kinds of clothing apart.
// `mpirun -n 2 image_classifier` shares each batch between two processes.

#include <ember.hpp>

#include <cstdint>
#include <cstdio>
#include <string>

#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/mnist.hpp"

using namespace ember;
namespace mnist = example::mnist;

namespace {

struct Settings {
  std::string data = mnist::default_folder;
  std::int64_t batch_size = 128;
  std::int64_t limit = 60000;
  int epochs = 3;
  double lr = 1e-3;
  std::int64_t seed = 0;
  bool mixed = false;
  Device device;
};

nn::Sequential make_model() {
  return nn::Sequential(
      nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),   // 14 x 14
      nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),  // 7 x 7
      nn::Flatten(), nn::Linear(64 * 7 * 7, 128), nn::ReLU(), nn::Linear(128, 10));
}

void train(nn::Sequential& model, const mnist::Images& images, const Settings& settings,
           distributed::ProcessGroup& group) {
  distributed::DataParallel parallel(model, group);
  optim::Adam optimizer(model.parameters(), {.lr = settings.lr});
  const std::int64_t share = (settings.batch_size - 1) / group.size() + 1;
  data::DataLoader loader(data::TensorDataset(images.pixels, images.labels),
                          group.shard({.batch_size = share, .shuffle = true}));
  const auto find_gradients = compile([&](const Variables& batch) {
    optimizer.zero_grad();
    const Variable loss = cross_entropy(model(batch[0]), batch[1]);
    (loss * batch[2]).backward();
    return loss;
  });
  // An exchange between ranks cannot be replayed, so it follows the compiled backward.
  const auto local = parallel.no_sync();

  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    data::Progress bar("epoch " + std::to_string(epoch), loader.size(),
                       {.disable = group.rank() != 0});
    data::Metrics metrics;
    const std::int64_t sent = group.bytes_sent();
    for (const auto& [pixels, labels] : loader) {
      const Variable weight = full({}, loader.loss_weight(), {.device = settings.device});
      const Variable loss = find_gradients({pixels, labels, weight});
      parallel.synchronize();
      optimizer.step();

      metrics.add("loss", loss.item<double>(), loader.batch_samples());
      bar.set(group.all_reduce(metrics).means());
      bar.advance();
    }
    if (group.size() > 1) bar.set("kB/step", 1e-3 * (group.bytes_sent() - sent) / loader.size());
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
  const auto some = [&](const Variable& all) {
    return all.slice(0, 0, settings.limit).to(settings.device);
  };
  return {some(images.pixels), some(images.labels)};
}

void run(Settings settings) {
  distributed::ProcessGroup group;
  if (settings.device.is_cuda() && group.size() > 1) settings.device = group.gpu();
  const mnist::Images training = read(settings, "train");
  const mnist::Images held_out = read(settings, "t10k");
  manual_seed(settings.seed);
  nn::Sequential model = make_model();
  model.to(settings.device);
  const Autocast precision({.enabled = settings.mixed});
  train(model, training, settings, group);
  if (group.rank() != 0) return;
  example::print_fingerprint(model);
  std::printf("test accuracy: %.4f\n", accuracy(model, held_out));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Trains a small convolutional network on Fashion-MNIST or MNIST, and tests it.");
  cli.option("--data", settings.data, "The folder with the four IDX files, gzipped or not");
  cli.positive("--batch-size", settings.batch_size,
               "The images in a training step, of all ranks together");
  cli.positive("--limit", settings.limit, "The most images to train on, and to test on");
  cli.positive("--epochs", settings.epochs, "The passes over the training data");
  cli.positive("--lr", settings.lr, "Adam's learning rate");
  cli.option("--seed", settings.seed, "Seeds the initial weights and the shuffling");
  cli.flag("--mixed", settings.mixed, "Mixed precision: bfloat16 products, with float32 weights");
  cli.device(settings.device);
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
