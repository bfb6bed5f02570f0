#pragma once

// A model as the Hugging Face hub lays it out: config.json, model.safetensors and others in a
// folder.

#include <ember.hpp>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

namespace example {

using Json = nlohmann::json;

/// A JSON file that holds an object. Its errors name the file and the key.
class Config {
 public:
  explicit Config(const std::string& path);

  [[nodiscard]] bool has(const std::string& key) const;
  template <class T>
  [[nodiscard]] T get(const std::string& key) const {
    if (!has(key)) refuse("it has no " + key);
    try {
      return json_.at(key).get<T>();
    } catch (const Json::exception&) {
      refuse(key + " has the wrong type");
    }
  }
  template <class T>
  [[nodiscard]] T get(const std::string& key, T otherwise) const {
    return has(key) ? get<T>(key) : otherwise;
  }
  /// A whole number from 1 to `most`.
  [[nodiscard]] std::int64_t count(const std::string& key, std::int64_t most = INT32_MAX) const;
  /// The object under a key.
  [[nodiscard]] Config section(const std::string& key) const;
  /// Refuses a file that sets the key to anything else.
  void expect(const std::string& key, const Json& supported) const;
  [[noreturn]] void refuse(const std::string& reason) const;

  [[nodiscard]] const Json& json() const { return json_; }

 private:
  std::string path_;
  Json json_;
};

/// The folder's config.json. If it is no model's folder, the error says how to get one.
[[nodiscard]] Config read_config(const std::string& folder);

/// The tensors of the folder's model.safetensors, or else of the shards that its
/// model.safetensors.index.json lists, or else of its pytorch_model.bin, in their stored dtypes.
[[nodiscard]] ember::StateDict read_weights(const std::string& folder);

/// Refuses sizes that give these weights other shapes, before a network of that size is built.
void check_shapes(const Config& file, const ember::StateDict& weights,
                  const std::map<std::string, ember::Shape>& shapes);

/// Copies the weights into a model, and names the folder if they do not fit.
void load_weights(ember::nn::Module& model, const ember::StateDict& weights,
                  const std::string& folder);

/// Writes config.json and model.safetensors. The folder is made if it is not there.
void write_model(const Json& config, const ember::StateDict& weights, const std::string& folder);

}  // namespace example
