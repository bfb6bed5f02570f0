// Runs the tokenizer for test_tokenizer.py: a JSON request on standard input, the answer on output.

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "examples/models/tokenizer.hpp"
#include "framework/core/error.hpp"

using example::Ids;
using example::Tokenizer;
using nlohmann::json;

namespace {

json or_null(std::optional<std::int64_t> number) { return number ? json(*number) : json(); }

/// A string, or a list of bytes.
std::string bytes_in(const json& text) {
  if (text.is_string()) return text;
  const std::vector<std::uint8_t> bytes = text;
  return {bytes.begin(), bytes.end()};
}

json answer(const json& request) {
  const Tokenizer tokenizer = request.contains("characters")
                                  ? Tokenizer::of_characters(bytes_in(request["characters"]))
                                  : Tokenizer::load(request["folder"]);
  if (request.contains("save")) tokenizer.save(request["save"]);
  json reply{{"size", tokenizer.size()},
             {"bos_token_id", or_null(tokenizer.start_of_text())},
             {"eos_token_id", or_null(tokenizer.end_of_text())},
             {"pad_token_id", or_null(tokenizer.padding())},
             {"model_max_length", or_null(tokenizer.max_length())},
             {"chat_template", tokenizer.chat_template()}};

  for (const json& job : request.value("encode", json::array())) {
    example::EncodeOptions options{
        .add_special_tokens = job.value("add_special_tokens", true),
        .split_special_tokens = job.value("split_special_tokens", false)};
    if (job.contains("max_length")) options.max_length = job["max_length"].get<std::int64_t>();
    const std::string text = bytes_in(job["text"]);
    if (job.contains("text_pair")) {
      const auto [ids, type_ids] = tokenizer.encode_pair(text, bytes_in(job["text_pair"]), options);
      reply["encoded"].push_back(json::array({ids, type_ids}));
    } else {
      reply["encoded"].push_back(tokenizer.encode(text, options));
    }
  }
  for (const Ids& ids : request.value("decode", std::vector<Ids>())) {
    reply["decoded"].push_back(
        json::array({tokenizer.decode(ids), tokenizer.decode(ids, {.skip_special_tokens = true})}));
  }
  return reply;
}

}  // namespace

int main() {
  try {
    std::cout << answer(json::parse(std::cin));
  } catch (const ember::Error& error) {
    std::cout << json{{"error", error.what()}}.dump(-1, ' ', false, json::error_handler_t::replace);
  }
}
