#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "framework/io/state_dict.hpp"

namespace ember::detail {
class StoredTensors;
}

namespace ember::io {

/// Text that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// The options of `save_safetensors`.
struct SafetensorsOptions {
  Metadata metadata = {};
};

/// Saves dense and sparse Variables from any device. Tied weights are written under each of their
/// names. After a kill or a full disk at any moment, the path holds its previous file or the new
/// one, whole.
void save_safetensors(const StateDict& tensors, const std::string& path,
                      const SafetensorsOptions& options = {});

/// All the tensors of a file, each read straight into its own memory. For a sharded model, the path
/// is that of its `model.safetensors.index.json`. A tensor of a kind that Ember lacks is left out
/// with a warning.
[[nodiscard]] StateDict load_safetensors(const std::string& path, const LoadOptions& options = {});

/// An open file, or an index and its shards. Headers are checked at once, and tensors are read one
/// at a time.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path) : SafetensorsFile("SafetensorsFile", path) {}
  /// For Ember's own layers: the same for another operation, whose name its errors carry.
  SafetensorsFile(const char* operation, const std::string& path);

  /// The names of the tensors, sorted.
  [[nodiscard]] std::vector<std::string> keys() const;
  /// Whether there is a tensor of that name.
  [[nodiscard]] bool contains(const std::string& key) const;
  /// The text beside the tensors.
  [[nodiscard]] const Metadata& metadata() const&;
  [[nodiscard]] Metadata metadata() && { return metadata(); }
  /// Reads one tensor. Refuses one of a kind that Ember lacks.
  [[nodiscard]] Variable load(const std::string& key, const LoadOptions& options = {}) const;
  /// A tensor's shape. A dense one is not read for it.
  [[nodiscard]] Shape shape(const std::string& key) const;
  /// Reads only `load(key).narrow(0, first, count)` of a dense tensor.
  [[nodiscard]] Variable load_rows(const std::string& key, std::int64_t first, std::int64_t count,
                                   const LoadOptions& options = {}) const;

 private:
  friend detail::StoredTensors;
  friend StateDict load_safetensors(const std::string& path, const LoadOptions& options);

  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace ember::io

namespace ember::detail {

/// `save_safetensors` of dense Variables, with errors that give the cause alone. `read`, if given,
/// supplies the elements.
void write_safetensors(const StateDict& tensors, const std::string& path,
                       const io::Metadata& metadata, const SlabReader& read = {});

}  // namespace ember::detail
