// Squeezes short clips of drifting Fashion-MNIST images through a code an eighth of their size,
// with 3-D convolution and pooling, and draws clips that it has not seen beside their
// reconstructions.

#include <stb/stb_image_write.h>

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

constexpr std::int64_t frames = 8;
constexpr std::int64_t side = 40;  // of a frame
constexpr std::int64_t image_side = 28;

struct Settings {
  std::string data = mnist::default_folder;
  std::string picture = "video_autoencoder.png";
  int steps = 600;
  std::int64_t batch_size = 8;
  double lr = 3e-3;
  std::int64_t seed = 0;
  Device device;
};

/// Random images, each moving between two random places: [count, 1, frames, side, side].
Variable random_clips(const Variable& images, std::int64_t count) {
  Variable clips = zeros({count, 1, frames, side, side});
  for (const Variable& clip : unbind(clips.squeeze(1))) {
    const Variable image = images[randint(0, images.size(0), {}).item<std::int64_t>()][0];
    const Variable ends = rand({2, 2}) * (side - image_side);
    const Variable path = round(lerp(ends[0], ends[1], linspace(0, 1, frames).unsqueeze(1)));
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      const auto corner = path[frame].to_vector<std::int64_t>();
      clip[frame].narrow(0, corner[0], image_side).narrow(1, corner[1], image_side) = image;
    }
  }
  return clips;
}

struct Autoencoder : nn::Module {
  // [1, 8, 40, 40] to [8, 2, 10, 10]
  nn::Sequential& encoder = child(
      "encoder", nn::Sequential(nn::Conv3d(1, 16, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool3d(2),
                                nn::Conv3d(16, 32, 3, {.padding = 1}), nn::BatchNorm3d(32),
                                nn::ReLU(), nn::AvgPool3d(2), nn::Conv3d(32, 8, 1)));
  nn::Sequential& decoder =
      child("decoder", nn::Sequential(nn::ConvTranspose3d(8, 32, 4, {.stride = 2, .padding = 1}),
                                      nn::BatchNorm3d(32), nn::ReLU(),
                                      nn::ConvTranspose3d(32, 1, 4, {.stride = 2, .padding = 1})));

  /// The logit of each pixel's brightness.
  Variable operator()(const Variable& clips) const { return decoder(encoder(clips)); }
};

void train(Autoencoder& model, const Variable& images, const Settings& settings) {
  optim::Adam optimizer(model.parameters(), {.lr = settings.lr});
  data::Progress bar("training", settings.steps);
  for (int step = 0; step < settings.steps; ++step) {
    const Variable clips = random_clips(images, settings.batch_size).to(settings.device);
    optimizer.zero_grad();
    const Variable loss = binary_cross_entropy_with_logits(model(clips), clips);
    loss.backward();
    optimizer.step();
    bar.set("loss", loss.item<double>());
    bar.advance();
  }
}

/// One row per clip: its frames, a line, and their reconstructions.
void draw(const Variable& clips, const Variable& reconstructions, const std::string& path) {
  const auto rows_of = [](const Variable& x) {
    return x.squeeze(1).transpose(1, 2).reshape({-1, frames * side});
  };
  const Variable sheet =
      cat({rows_of(clips), ones({clips.size(0) * side, 2}), rows_of(reconstructions)}, 1);
  const auto bytes = round(sheet * 255).to_vector<std::uint8_t>();
  const auto width = static_cast<int>(sheet.size(1));
  if (stbi_write_png(path.c_str(), width, static_cast<int>(sheet.size(0)), 1, bytes.data(),
                     width) == 0) {
    throw Error("cannot write " + path);
  }
}

void run(const Settings& settings) {
  const Variable training = mnist::read(settings.data, "train").pixels;
  const Variable held_out = mnist::read(settings.data, "t10k").pixels;
  manual_seed(settings.seed);
  Autoencoder model;
  model.to(settings.device);
  train(model, training, settings);
  example::print_fingerprint(model);

  const NoGrad no_grad;
  model.eval();
  const Variable clips = random_clips(held_out, 64);
  const Variable reconstructions = sigmoid(model(clips.to(settings.device))).to(Device::cpu());
  draw(clips.slice(0, 0, 8), reconstructions.slice(0, 0, 8), settings.picture);
  std::printf("wrote %s\n", settings.picture.c_str());
  std::printf("variance explained: %.4f\n",
              1 - (mse_loss(reconstructions, clips) / var(clips)).item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Trains a 3-D convolutional autoencoder on clips of moving Fashion-MNIST images, and "
      "draws\nclips beside their reconstructions.");
  cli.option("--data", settings.data, "The folder with the four IDX files, gzipped or not");
  cli.option("--picture", settings.picture, "The PNG file to write");
  cli.positive("--steps", settings.steps, "The training steps");
  cli.positive("--batch-size", settings.batch_size, "The clips in a training step");
  cli.positive("--lr", settings.lr, "Adam's learning rate");
  cli.option("--seed", settings.seed, "Seeds the initial weights and the clips");
  cli.device(settings.device);
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
