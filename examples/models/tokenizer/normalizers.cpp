#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "examples/support/text.hpp"
#include "folder.hpp"
#include "pattern.hpp"
#include "stages.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

/// Puts `replacement(code)` in the place of each character.
template <class Replacement>
std::string map_characters(std::string_view text, Replacement replacement) {
  std::string result;
  while (!text.empty()) result += replacement(take_character(text).second);
  return result;
}

std::string in_lowercase(std::string_view text) {
  return map_characters(text, [](std::int32_t code) {
    return code == U'İ' ? utf8_of('i') + utf8_of(0x307) : utf8_of(utf8proc_tolower(code));
  });
}

/// Without the characters whose category, such as "Mn", starts so.
std::string without_category(std::string_view text, std::string_view start) {
  return map_characters(text, [&](std::int32_t code) {
    return std::string_view(utf8proc_category_string(code)).starts_with(start) ? "" : utf8_of(code);
  });
}

/// Without control and format characters, and with a plain space for any white space.
std::string without_controls(std::string_view text) {
  return map_characters(text, [](std::int32_t code) -> std::string {
    if (code == '\t' || code == '\n' || code == '\r') return " ";
    const std::string_view category = utf8proc_category_string(code);
    if (category == "Cc" || category == "Cf" || category == "Co" || code == 0xFFFD) return "";
    return is_white_space(code) ? " " : utf8_of(code);
  });
}

std::string with_ideographs_apart(std::string_view text) {
  // As the models were trained: not quite Unicode's blocks.
  static constexpr std::array<std::pair<std::int32_t, std::int32_t>, 7> ideographs{{
      {0x3400, 0x4DBF},
      {0x4E00, 0x9FFF},
      {0xF900, 0xFAFF},
      {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F},
      {0x2B920, 0x2CEAF},
      {0x2F800, 0x2FA1F},
  }};
  return map_characters(text, [](std::int32_t code) {
    const auto holds = [&](const auto& range) {
      return code >= range.first && code <= range.second;
    };
    return std::ranges::any_of(ideographs, holds) ? ' ' + utf8_of(code) + ' ' : utf8_of(code);
  });
}

Normalizer all_in_turn(std::vector<Normalizer> normalizers) {
  return [steps = std::move(normalizers)](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) result = step(result);
    return result;
  };
}

Normalizer bert_normalizer(const Spec& spec, const Spec& settings) {
  const auto option = [&](const char* setting, const char* key, bool fallback) {
    return settings[setting].flag_or(spec[key].flag_or(fallback));
  };
  const bool lowercase = option("do_lower_case", "lowercase", true);
  std::vector<Normalizer> steps;
  if (spec["clean_text"].flag_or(true)) steps.emplace_back(without_controls);
  if (option("tokenize_chinese_chars", "handle_chinese_chars", true))
    steps.emplace_back(with_ideographs_apart);
  if (option("strip_accents", "strip_accents", lowercase)) {
    steps.emplace_back(
        [](std::string_view text) { return without_category(in_normal_form(text, {}), "Mn"); });
  }
  if (lowercase) steps.emplace_back(in_lowercase);
  return all_in_turn(std::move(steps));
}

Normalizer read_steps(const Spec& spec, const Spec& settings) {
  if (!spec) return all_in_turn({});
  const std::string& type = spec.type();
  if (type == "BertNormalizer") return bert_normalizer(spec, settings);
  if (type == "Lowercase") return in_lowercase;
  if (type == "StripAccents")
    return [](std::string_view text) { return without_category(text, "M"); };
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
    return [form](std::string_view text) { return in_normal_form(text, form); };
  }
  if (type == "Strip") {
    return [left = spec["strip_left"].flag_or(true),
            right = spec["strip_right"].flag_or(true)](std::string_view text) {
      if (left) text = without_leading_space(text);
      return std::string(right ? without_trailing_space(text) : text);
    };
  }
  if (type == "Prepend") {
    return [start = spec["prepend"].text()](std::string_view text) {
      return text.empty() ? "" : start + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::read(spec["pattern"]),
            content = spec["content"].text()](std::string_view text) {
      std::string result;
      pattern.scan(text, [&](std::string_view part, bool is_match) {
        result += is_match ? std::string_view(content) : part;
      });
      return result;
    };
  }
  if (type == "Sequence") {
    std::vector<Normalizer> steps;
    for (const Spec& step : spec["normalizers"].items())
      steps.push_back(read_steps(step, settings));
    return all_in_turn(std::move(steps));
  }
  spec.unsupported(
      "BertNormalizer, Lowercase, StripAccents, NFC, NFD, NFKC, NFKD, Strip, Prepend, Replace or "
      "Sequence");
}

}  // namespace

Normalizer read_normalizer(const Spec& spec, const Spec& settings, const std::string& class_name) {
  // transformers gives these classes their own normalizer, whichever tokenizer.json describes.
  if (class_name == "GPT2Tokenizer" || class_name == "RobertaTokenizer") return all_in_turn({});
  if (class_name == "Qwen2Tokenizer")
    return [](std::string_view text) { return in_normal_form(text, {.composed = true}); };
  const Spec nothing = Spec::parse("{}", "");
  if (class_name == "BertTokenizer") return bert_normalizer(nothing, settings);
  return read_steps(spec, class_name == generic_class ? nothing : settings);
}

}  // namespace example::tokenization
