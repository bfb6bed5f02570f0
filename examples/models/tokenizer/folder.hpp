#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "model.hpp"
#include "spec.hpp"

namespace example::tokenization {

/// The class of transformers that leaves everything to tokenizer.json.
inline constexpr const char* generic_class = "TokenizersBackend";

/// The files of a tokenizer. They are kept as text, so that saving loses no setting.
class Folder {
 public:
  [[nodiscard]] static Folder read(const std::string& path);
  /// Those of byte-level BPE whose only merges put the text's characters together.
  [[nodiscard]] static Folder of_characters(std::string_view text);
  /// Also removes, with a note, what another tokenizer left there to be read along with these.
  void write(const std::string& path) const;

  /// Null if the file is not there.
  [[nodiscard]] const std::string* text(const std::string& name) const;
  /// An empty object if the file is not there.
  [[nodiscard]] Spec json(const std::string& name) const;

  /// The class that transformers takes, without "Fast", or "" if nothing tells.
  [[nodiscard]] std::string tokenizer_class() const;
  /// tokenizer.json, or its stages for a folder from before there were such files.
  [[nodiscard]] Spec pipeline() const;
  [[nodiscard]] std::unique_ptr<Model> model(const Spec& pipeline) const;

 private:
  std::string path_;
  std::string model_type_;  // from config.json
  std::map<std::string, std::string> texts_;
};

}  // namespace example::tokenization
