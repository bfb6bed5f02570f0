#pragma once

// A model as the Hugging Face hub lays it out: config.json, model.safetensors and others in a
// folder.

#include <ember.hpp>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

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
    return has(key) ? get<T>(key) : std::move(otherwise);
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
/// A model that is stored quantized is refused.
[[nodiscard]] Config read_config(const std::string& folder);

/// The tensors of the folder's model.safetensors, or else of the shards that its
/// model.safetensors.index.json lists, or else of its pytorch_model.bin, in their stored dtypes.
[[nodiscard]] ember::StateDict read_weights(const std::string& folder);

/// A tensor that stays in its safetensors file until its rows are asked for.
class StoredWeight {
 public:
  StoredWeight(ember::io::SafetensorsFile file, std::string key);
  explicit StoredWeight(ember::Variable loaded);

  [[nodiscard]] const ember::Shape& shape() const { return shape_; }
  [[nodiscard]] ember::Variable rows(std::int64_t first, std::int64_t count) const;
  /// Calls `visit(first row, rows)` on a few MB at a time.
  void for_each_slab(ember::FunctionRef<void(std::int64_t, const ember::Variable&)> visit) const;

 private:
  std::optional<ember::io::SafetensorsFile> file_;
  std::string key_;
  ember::Variable loaded_;
  ember::Shape shape_;
};

using StoredWeights = std::map<std::string, StoredWeight>;

/// The tensors of `read_weights`, of which only a pytorch_model.bin's are read at once.
[[nodiscard]] StoredWeights open_weights(const std::string& folder);

/// Refuses sizes that give these weights other shapes, before a network of that size is built.
template <class Weights>
void check_shapes(const Config& file, const Weights& weights,
                  const std::map<std::string, ember::Shape>& shapes) {
  for (const auto& [key, shape] : shapes) {
    const auto found = weights.find(key);
    if (found != weights.end() && found->second.shape() == shape) continue;
    file.refuse("its sizes are not those of the weights: they make " + key + ' ' +
                to_string(shape) + ", but it is " +
                (found == weights.end() ? "missing" : to_string(found->second.shape())));
  }
}

/// Refuses integers, such as the codes of a quantized model, which mean nothing without scales.
void check_floats(const ember::Variable& weight, const std::string& key, const std::string& folder);

/// Copies the weights into a model, and names the folder if they do not fit.
void load_weights(ember::nn::Module& model, const ember::StateDict& weights,
                  const std::string& folder);

/// Writes config.json and model.safetensors. The folder is made if it is not there.
void write_model(const Json& config, const ember::StateDict& weights, const std::string& folder);

}  // namespace example
