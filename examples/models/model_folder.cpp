#include "model_folder.hpp"

#include <filesystem>

#include "examples/support/files.hpp"
#include "examples/support/text.hpp"

namespace example {

using namespace ember;

Config::Config(const std::string& path) : path_(path) {
  // Copying and printing a value recurse as deep as it nests.
  const auto shallow = [this](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > 32) refuse("it nests too deeply");
    return true;
  };
  try {
    json_ = Json::parse(data::read_text(path, {.encoding = "UTF-8"}), shallow);
  } catch (const Json::exception& error) {
    refuse("it is no JSON: " + one_line(error.what(), 200));
  }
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
  return Config(folder + "/config.json");
}

StateDict read_weights(const std::string& folder) {
  std::error_code ignored;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    const std::string path = folder + '/' + name;
    if (std::filesystem::exists(path, ignored)) return io::load_safetensors(path);
  }
  if (const std::string path = folder + "/pytorch_model.bin";
      std::filesystem::exists(path, ignored))
    return io::load_pytorch(path);
  throw Error(folder +
              " has no model.safetensors, model.safetensors.index.json or pytorch_model.bin");
}

void check_shapes(const Config& file, const StateDict& weights,
                  const std::map<std::string, Shape>& shapes) {
  for (const auto& [key, shape] : shapes) {
    const auto found = weights.find(key);
    if (found != weights.end() && found->second.shape() == shape) continue;
    file.refuse("its sizes are not those of the weights: they make " + key + ' ' +
                to_string(shape) + ", but it is " +
                (found == weights.end() ? "missing" : to_string(found->second.shape())));
  }
}

void load_weights(nn::Module& model, const StateDict& weights, const std::string& folder) {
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
