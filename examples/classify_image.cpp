// Says what pictures show, with a published ResNet-18 or MobileNetV2 (see models/vision.cpp), and
// teaches either your own classes.
//
//     scripts/fetch-model timm/resnet18.a1_in1k resnet18
//     classify_image --model resnet18 photo.jpg
//     classify_image --model resnet18 --fine-tune birds --save bird-model

#include <ember.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "models/image_model.hpp"
#include "models/picture.hpp"
#include "models/picture_folder.hpp"
#include "support/command_line.hpp"
#include "support/files.hpp"
#include "support/fingerprint.hpp"

using namespace ember;
using example::ImageModel;
using example::LabelledPicture;

namespace {

struct Settings {
  std::vector<std::string> pictures;
  std::string model;
  std::string fine_tune;
  std::string save;
  bool force = false;
  int epochs = 5;
  std::int64_t batch_size = 16;
  double lr = 1e-4;
  std::int64_t test_every = 5;
  std::int64_t seed = 0;
  Device device;
  DType dtype = DType::float32;
};

/// A data set that reads each picture when it is asked for.
struct Pictures {
  const std::vector<LabelledPicture>& files;
  const example::Preprocessing& form;
  bool vary = false;

  [[nodiscard]] std::size_t size() const { return files.size(); }
  [[nodiscard]] std::pair<Variable, std::int64_t> operator[](std::int64_t i) const {
    const Variable picture = example::read_picture(files[i].path);
    return {vary ? form.varied(picture) : form.centred(picture), files[i].label};
  }
};

/// The scores of a batch, on the CPU.
Variable scores_of(const Variable& pixels, const ImageModel& model, const Settings& settings) {
  const Variable scores = model.network(pixels.to(settings.device).to(settings.dtype));
  return scores.to(Device::cpu()).to(DType::float32);
}

Variable finite(const Variable& scores) {
  if (!all(isfinite(scores)).item<bool>())
    throw Error("the scores are not finite; in training, try a lower --lr");
  return scores;
}

/// `scores_of` for inference. Folding the batch norms into the convolutions changes the rounding,
/// which would show in the percentages of a narrower dtype.
Compiled<Variable> scorer_for(const ImageModel& model, const Settings& settings) {
  const auto score = [&](const Variables& pixels) {
    const NoGrad no_grad;
    return scores_of(pixels[0], model, settings);
  };
  return compile(score, {.exact = settings.dtype != DType::float32});
}

/// The network stays in `eval()` mode: its batch norms know ImageNet's statistics, which those of a
/// few pictures would only blur.
void train(ImageModel& model, const std::vector<LabelledPicture>& files, const Settings& settings) {
  data::DataLoader loader(Pictures{files, model.preprocessing, true},
                          {.batch_size = settings.batch_size, .shuffle = true, .num_workers = 1});
  // The head starts from nothing, so it learns faster than the rest.
  const Variables head = model.head().parameters();
  Variables body = model.network.parameters();
  body.resize(body.size() - head.size());
  optim::AdamW optimizer({{body}, {head, {.lr = 30 * settings.lr}}}, {.lr = settings.lr});
  optim::CosineAnnealingLR schedule(optimizer, settings.epochs * loader.size());

  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    data::Progress bar("epoch " + std::to_string(epoch), loader.size());
    data::Metrics metrics;
    for (const auto& [pixels, labels] : loader) {
      optimizer.zero_grad();
      const Variable loss = cross_entropy(finite(scores_of(pixels, model, settings)), labels);
      loss.backward();
      optimizer.step();
      schedule.step();

      metrics.add("loss", loss.item<double>(), labels.numel());
      bar.set(metrics.means());
      bar.advance();
    }
  }
}

double accuracy(const ImageModel& model, const std::vector<LabelledPicture>& files,
                const Settings& settings) {
  const auto score = scorer_for(model, settings);
  data::DataLoader loader(Pictures{files, model.preprocessing},
                          {.batch_size = settings.batch_size});
  double right = 0;
  for (const auto& [pixels, labels] : loader)
    right += (finite(score({pixels})).argmax(1) == labels).sum().item();
  return right / static_cast<double>(files.size());
}

ImageModel fine_tuned(const ImageModel& published, const Settings& settings) {
  if (settings.dtype != DType::float32) throw Error("--dtype does not go with --fine-tune");
  if (settings.test_every < 0 || settings.test_every == 1)
    throw Error("--test-every: expected 0, or 2 or more");
  const auto folder = example::read_picture_folder(settings.fine_tune, settings.test_every);
  for (const std::string& path : settings.pictures) static_cast<void>(example::read_picture(path));
  if (settings.save.empty()) {
    std::fprintf(stderr, "without --save, what it learns is not kept\n");
  } else {
    example::make_model_folder(settings.save, settings.force);
  }
  std::fprintf(stderr, "training on %zu pictures of %zu classes, testing on %zu\n",
               folder.training.size(), folder.classes.size(), folder.held_out.size());
  for (const std::string& name : folder.classes) std::fprintf(stderr, "  %s\n", name.c_str());

  ImageModel model = published.with_classes(folder.classes);
  model.network.to(settings.device);
  train(model, folder.training, settings);
  example::print_fingerprint(model.network);
  static_cast<void>(
      accuracy(model, {folder.training.front()}, settings));  // the last step may diverge
  if (!settings.save.empty()) model.save(settings.save);
  if (!folder.held_out.empty())
    std::printf("test accuracy: %.4f\n", accuracy(model, folder.held_out, settings));
  return model;
}

void print_top_five(const ImageModel& model, const std::string& path,
                    const Compiled<Variable>& score) {
  const Variable pixels = model.preprocessing.centred(example::read_picture(path));
  const Variable chances = softmax(finite(score({pixels.unsqueeze(0)}))[0], 0);
  const auto [best, classes] = topk(chances, std::min<std::int64_t>(5, chances.numel()));
  std::printf("%s\n", path.c_str());
  for (std::int64_t i = 0; i < best.numel(); ++i) {
    std::printf("  %5.1f%%  %s\n", 100 * best[i].item<double>(),
                model.classes[classes[i].item<std::int64_t>()].c_str());
  }
}

void run(const Settings& settings) {
  if (settings.model.empty()) throw Error("give --model FOLDER; scripts/fetch-model downloads one");
  const bool trains = !settings.fine_tune.empty();
  if (!trains && settings.pictures.empty()) throw Error("give pictures, or --fine-tune FOLDER");

  manual_seed(settings.seed);
  ImageModel loaded = ImageModel::load(settings.model);
  ImageModel model = trains ? fine_tuned(loaded, settings) : std::move(loaded);
  model.network.to(settings.device, settings.dtype);
  const auto score = scorer_for(model, settings);
  int failures = 0;  // one bad file does not keep the others from being classified
  for (const std::string& path : settings.pictures)
    failures += example::run([&] { print_top_five(model, path, score); });
  if (failures > 0)
    throw Error(std::to_string(failures) + " of the pictures could not be classified");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli("Prints the five likeliest classes of each picture.");
  cli.arguments("pictures", settings.pictures, "JPEG or PNG files");
  cli.option("--model", settings.model, "A folder from scripts/fetch-model, or from --save");
  cli.option("--fine-tune", settings.fine_tune, "A folder with a subfolder of pictures per class");
  cli.option("--save", settings.save, "A folder for the fine-tuned model");
  cli.flag("--force", settings.force, "Replace a model that is in that folder");
  cli.positive("--epochs", settings.epochs, "The passes over the pictures");
  cli.positive("--batch-size", settings.batch_size, "The pictures in a training step");
  cli.positive("--lr", settings.lr, "AdamW's first learning rate; the new head's is 30 times it");
  cli.option("--test-every", settings.test_every, "Hold out one in so many pictures; 0 for none");
  cli.option("--seed", settings.seed, "Seeds the shuffling and the cropping");
  cli.device(settings.device);
  cli.dtype(settings.dtype);
  cli.parse(argc, argv);
  return example::run([&] {
    if (settings.fine_tune.empty()) {
      cli.refuse({"--save", "--force", "--epochs", "--batch-size", "--lr", "--test-every"},
                 "goes with --fine-tune");
    }
    run(settings);
  });
}
