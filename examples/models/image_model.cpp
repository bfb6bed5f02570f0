#include "image_model.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "model_folder.hpp"
#include "picture.hpp"
#include "vision.hpp"

namespace example {

using namespace ember;

namespace {

/// Its weights are yet to be loaded.
nn::Sequential network_of(const std::string& architecture, std::int64_t classes) {
  const nn::SkipInit skip;
  return architecture == "resnet18" ? resnet18(classes) : mobilenet_v2(classes);
}

Preprocessing preprocessing_in(const Config& file) {
  file.expect("interpolation", "bicubic");
  file.expect("crop_mode", "center");
  const auto size = file.get<std::vector<double>>("input_size");
  if (size.size() != 3 || size[0] != 3 || size[1] != size[2] || size[1] < 1 || size[1] > 4096)
    file.refuse("expected an input_size such as [3, 224, 224]");
  Preprocessing found{.size = static_cast<std::int64_t>(size[1]),
                      .crop = file.get<double>("crop_pct"),
                      .mean = file.get<std::vector<double>>("mean"),
                      .stddev = file.get<std::vector<double>>("std")};
  if (found.crop < 0.25 || found.crop > 1) file.refuse("expected a crop_pct from 0.25 to 1");
  if (found.mean.size() != 3 || found.stddev.size() != 3 || std::ranges::min(found.stddev) <= 0)
    file.refuse("expected a mean and a positive std for each of 3 colours");
  return found;
}

/// They are in the configuration, or in the file that scripts/fetch-model adds, or only numbers.
std::vector<std::string> classes_of(const Config& file, const std::string& folder) {
  const std::int64_t count = file.count("num_classes", 100'000);
  if (file.has("label_names")) {
    auto names = file.get<std::vector<std::string>>("label_names");
    if (std::ssize(names) != count) file.refuse("expected as many label_names as num_classes");
    return names;
  }
  std::vector<std::string> names(count);
  for (std::int64_t i = 0; i < count; ++i) names[i] = std::to_string(i);
  if (count == 1000 && std::filesystem::exists(folder + "/imagenet.json")) {
    const Config imagenet = Config(folder + "/imagenet.json").section("id2label");
    for (std::string& name : names) name = imagenet.get<std::string>(name);
  }
  return names;
}

/// Scales a picture, cuts out a square, and normalises it. `place(spare)` gives the first row or
/// column, where there are that many to spare.
Variable square_of(const Variable& picture, const Preprocessing& form,
                   FunctionRef<std::int64_t(std::int64_t)> place) {
  Variable x =
      resized(picture, static_cast<std::int64_t>(static_cast<double>(form.size) / form.crop));
  for (const int dim : {1, 2}) x = x.narrow(dim, place(x.size(dim) - form.size), form.size);
  const auto by_colour = [](const std::vector<double>& values) {
    return from_values(values, {3, 1, 1}, {.dtype = DType::float32});
  };
  return (x - by_colour(form.mean)) / by_colour(form.stddev);
}

}  // namespace

Variable Preprocessing::centred(const Variable& picture) const {
  // As in timm, a half goes to the even side.
  return square_of(picture, *this, [](std::int64_t spare) {
    return std::int64_t{std::lrint(static_cast<double>(spare) / 2)};
  });
}

Variable Preprocessing::varied(const Variable& picture) const {
  const auto up_to = [](std::int64_t most) {
    return randint(0, most + 1, {}).item<std::int64_t>();
  };
  const Variable square = square_of(picture, *this, up_to);
  return up_to(1) == 0 ? square : flip(square, 2);
}

ImageModel ImageModel::load(const std::string& folder) {
  const Config file = read_config(folder);
  const std::string architecture =
      file.has("architecture") ? file.get<std::string>("architecture") : "";
  if (architecture != "resnet18" && architecture != "mobilenetv2_100")
    file.refuse("expected timm's architecture resnet18 or mobilenetv2_100, but got \"" +
                architecture + '"');
  file.expect("global_pool", "avg");
  file.expect("model_args", Json::object());
  const std::vector<std::string> classes = classes_of(file, folder);
  ImageModel model{architecture, classes, preprocessing_in(file.section("pretrained_cfg")),
                   network_of(architecture, std::ssize(classes))};
  load_weights(model.network, io::load_safetensors(folder + "/model.safetensors"), folder);
  model.network.eval();
  return model;
}

void ImageModel::save(const std::string& folder) const {
  const auto& [size, crop, mean, stddev] = preprocessing;
  write_model({{"architecture", architecture},
               {"num_classes", classes.size()},
               {"label_names", classes},
               {"pretrained_cfg",
                {{"input_size", {3, size, size}},
                 {"interpolation", "bicubic"},
                 {"crop_pct", crop},
                 {"crop_mode", "center"},
                 {"mean", mean},
                 {"std", stddev}}}},
              network.state_dict(), folder);
}

ImageModel ImageModel::with_classes(std::vector<std::string> names) const {
  const std::int64_t count = std::ssize(names);
  ImageModel other{architecture, std::move(names), preprocessing, network_of(architecture, count)};
  other.network.load_state_dict(network.state_dict(), {.strict = false});
  nn::init::zeros_(other.head().weight);
  nn::init::zeros_(other.head().bias);
  other.network.eval();
  return other;
}

}  // namespace example
