#pragma once

// What sentence-transformers keeps beside a network: modules.json and the files that go with it.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace example {

/// How the vectors of a text's tokens become one.
enum class Pooling : std::uint8_t { cls, max, mean, mean_sqrt_len_tokens };

enum class Similarity : std::uint8_t { cosine, dot, euclidean, manhattan };

struct EncoderSettings {
  std::vector<Pooling> pooling = {Pooling::mean};  ///< their results stand side by side
  bool normalize = false;
  Similarity similarity = Similarity::cosine;
  std::int64_t max_length = 0;  ///< in tokens; 0 if the files do not say
  bool lower_case = false;
  /// What some models expect before a text, by the text's role, such as "query" or "document".
  std::map<std::string, std::string> prompts = {};
  std::string default_prompt_name = {};
  bool has_modules = false;  ///< whether the folder had a modules.json

  /// A folder without these files gets the defaults. What is not supported is refused by name.
  [[nodiscard]] static EncoderSettings load(const std::string& folder);
  /// `width` is that of the tokens' vectors.
  void save(const std::string& folder, std::int64_t width) const;

  [[nodiscard]] std::string query_prompt() const;
  [[nodiscard]] std::string document_prompt() const;
};

}  // namespace example
