#include "model_folder.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "examples/support/files.hpp"
#include "examples/support/text.hpp"
#include "parse_json.hpp"

namespace example {

using namespace ember;

namespace {

std::optional<std::string> safetensors_in(const std::string& folder) {
  std::error_code ignored;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::string path = folder + '/' + name; std::filesystem::exists(path, ignored)) return path;
  }
  return {};
}

}  // namespace

Config::Config(const std::string& path)
    : path_(path), json_(parse_json(data::read_text(path, {.encoding = "UTF-8"}), path)) {
  if (!json_.is_object()) refuse("expected a JSON object");
}

bool Config::has(const std::string& key) const {
  return json_.contains(key) && !json_.at(key).is_null();
}

std::int64_t Config::count(const std::string& key, std::int64_t most) const {
  const Json value = get<Json>(key);
  if (!value.is_number_integer() || value < 1 || value > most) {
    refuse("expected " + key + " from 1 to " + std::to_string(most) + ", but it is " +
           one_line(value.dump(), 40));
  }
  return value;
}

Config Config::section(const std::string& key) const {
  Config inner = *this;
  inner.json_ = get<Json::object_t>(key);
  return inner;
}

void Config::expect(const std::string& key, const Json& supported) const {
  if (has(key) && json_.at(key) != supported) {
    refuse(key + " is " + one_line(json_.at(key).dump(), 40) + ", but only " + supported.dump() +
           " is supported");
  }
}

void Config::refuse(const std::string& reason) const { throw Error(path_ + ": " + reason); }

Config read_config(const std::string& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder + "/config.json", ignored)) {
    throw Error(folder + " is no folder with a config.json.\nDownload a published model with " +
                "`scripts/fetch-model NAME FOLDER`.");
  }
  Config file(folder + "/config.json");
  if (file.has("quantization_config"))
    file.refuse("quantization_config is not supported; take the model with float weights");
  return file;
}

StateDict read_weights(const std::string& folder) {
  if (const auto path = safetensors_in(folder)) return io::load_safetensors(*path);
  std::error_code ignored;
  if (const std::string path = folder + "/pytorch_model.bin";
      std::filesystem::exists(path, ignored))
    return io::load_pytorch(path);
  throw Error(folder +
              " has no model.safetensors, model.safetensors.index.json or pytorch_model.bin");
}

StoredWeight::StoredWeight(io::SafetensorsFile file, std::string key)
    : file_(std::move(file)), key_(std::move(key)), shape_(file_->shape(key_)) {}

StoredWeight::StoredWeight(Variable loaded) : loaded_(std::move(loaded)), shape_(loaded_.shape()) {}

Variable StoredWeight::rows(std::int64_t first, std::int64_t count) const {
  return file_ ? file_->load_rows(key_, first, count) : loaded_.narrow(0, first, count);
}

void StoredWeight::for_each_slab(FunctionRef<void(std::int64_t, const Variable&)> visit) const {
  const std::int64_t step = (1 << 20) / (shape_.size() > 1 ? shape_[1] + 1 : 1) + 1;
  for (std::int64_t first = 0; first < shape_[0]; first += step)
    visit(first, rows(first, std::min(step, shape_[0] - first)));
}

StoredWeights open_weights(const std::string& folder) {
  StoredWeights weights;
  if (const auto path = safetensors_in(folder)) {
    const io::SafetensorsFile file(*path);
    for (const std::string& key : file.keys()) weights.try_emplace(key, file, key);
  } else {
    for (const auto& [key, weight] : read_weights(folder)) weights.try_emplace(key, weight);
  }
  return weights;
}

void check_floats(const Variable& weight, const std::string& key, const std::string& folder) {
  if (is_floating(weight.dtype())) return;
  throw Error(folder + ": expected floats in " + key +
              ", but it holds integers; take the model with float weights");
}

void load_weights(nn::Module& model, const StateDict& weights, const std::string& folder) {
  for (const auto& [key, target] : model.state_dict()) {
    if (is_floating(target.dtype()) && weights.contains(key))
      check_floats(weights.at(key), key, folder);
  }
  try {
    model.load_state_dict(weights);
  } catch (const Error& error) {
    throw Error(folder + ": the weights do not fit config.json: " + error.what());
  }
}

void write_model(const Json& config, const StateDict& weights, const std::string& folder) {
  make_folder(folder);
  const std::string text = config.dump(2, ' ', false, Json::error_handler_t::replace);
  io::save_safetensors(weights, folder + "/model.safetensors", {.metadata = {{"format", "pt"}}});
  write_file(folder + "/config.json", text + '\n');
}

}  // namespace example
