#include <utility>

#include "stages.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

std::string with_all_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

std::string after_space(std::string_view token, bool is_first) {
  return std::string(is_first ? "" : " ").append(token);
}

}  // namespace

std::string with_spaces_cleaned_up(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = with_all_replaced(text, spaced, without_trailing_space(spaced.substr(1)));
  }
  return text;
}

Decoder read_decoder(const Spec& spec) {
  if (!spec) return {.bytes_of = after_space};
  if (spec.type() == "ByteLevel") {
    return {.bytes_of = [](std::string_view token, bool) { return unspell_bytes(token); },
            .is_byte_level = true};
  }
  if (spec.type() != "WordPiece") spec.unsupported("ByteLevel or WordPiece");
  return {
      .bytes_of = [prefix = spec["prefix"].text_or("##"), clean_up = spec["cleanup"].flag_or(true)](
                      std::string_view token, bool is_first) {
        std::string bytes = !is_first && token.starts_with(prefix)
                                ? std::string(token.substr(prefix.size()))
                                : after_space(token, is_first);
        return clean_up ? with_spaces_cleaned_up(std::move(bytes)) : bytes;
      }};
}

}  // namespace example::tokenization
