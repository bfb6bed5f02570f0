#include <utility>

#include "pattern.hpp"
#include "stages.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

/// What becomes of the delimiters that a text is split at.
enum class Behavior { removed, isolated, contiguous, merged_with_previous, merged_with_next };

Behavior read_behavior(const Spec& spec) {
  const std::string name = spec.text_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Contiguous") return Behavior::contiguous;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  spec.unsupported("Removed, Isolated, Contiguous, MergedWithPrevious or MergedWithNext");
}

/// Whether two neighbouring parts make one word, given which of them are delimiters.
bool stay_together(Behavior behavior, bool left, bool right) {
  switch (behavior) {
    case Behavior::contiguous: return left == right;
    case Behavior::merged_with_previous: return !left && right;
    case Behavior::merged_with_next: return left && !right;
    default: return false;
  }
}

/// The delimiters are the matches, or with `invert` what lies between them.
PreTokenizer split_at(const Pattern& pattern, Behavior behavior, bool invert = false) {
  return [=](std::string_view text, TextVisitor visit) {
    std::string_view word = text.substr(0, 0);
    bool was_delimiter = false;
    const auto finish_word = [&] {
      if (!word.empty() && !(was_delimiter && behavior == Behavior::removed)) visit(word);
    };
    pattern.scan(text, [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (stay_together(behavior, was_delimiter, is_delimiter)) {
        word = {word.data(), word.size() + part.size()};
      } else {
        finish_word();
        word = part;
      }
      was_delimiter = is_delimiter;
    });
    finish_word();
  };
}

PreTokenizer matches_of(const std::string& regex) {
  return split_at(Pattern(regex), Behavior::removed, true);
}

void keep_whole(std::string_view text, TextVisitor visit) {
  if (!text.empty()) visit(text);
}

PreTokenizer one_then_other(PreTokenizer one, PreTokenizer other) {
  return [first = std::move(one), second = std::move(other)](std::string_view text,
                                                             TextVisitor visit) {
    first(text, [&](std::string_view word) { second(word, visit); });
  };
}

PreTokenizer byte_level(bool add_prefix_space, bool use_regex) {
  const PreTokenizer split =
      use_regex ? matches_of(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+)"
                             R"(|\s+(?!\S)|\s+)")
                : keep_whole;
  return [=](std::string_view text, TextVisitor visit) {
    const auto spell = [&](std::string_view word) { visit(spell_bytes(word)); };
    if (add_prefix_space && !text.empty() && !text.starts_with(' ')) {
      split(' ' + std::string(text), spell);
    } else {
      split(text, spell);
    }
  };
}

PreTokenizer read_splitter(const Spec& spec) {
  const std::string punctuation = R"(\p{P}$+<=>^`|~)";  // with all of ASCII's symbols
  const std::string word = R"(\w\x{200C}\x{200D})";
  if (!spec) return keep_whole;
  const std::string& type = spec.type();
  if (type == "ByteLevel")
    return byte_level(spec["add_prefix_space"].flag_or(true), spec["use_regex"].flag_or(true));
  if (type == "BertPreTokenizer") return matches_of("[^\\s" + punctuation + "]+|\\S");
  if (type == "Whitespace") return matches_of('[' + word + "]+|[^\\s" + word + "]+");
  if (type == "WhitespaceSplit") return matches_of("\\S+");
  if (type == "Punctuation")
    return split_at(Pattern('[' + punctuation + ']'), read_behavior(spec["behavior"]));
  if (type == "Digits") {
    const bool individual = spec["individual_digits"].flag_or(false);
    return split_at(Pattern(individual ? "\\p{N}" : "\\p{N}+"), Behavior::isolated);
  }
  if (type == "Split") {
    return split_at(Pattern::read(spec["pattern"]), read_behavior(spec["behavior"]),
                    spec["invert"].flag_or(false));
  }
  if (type == "Sequence") {
    const std::vector<Spec> steps = spec["pretokenizers"].items();
    if (steps.size() > 64) spec.refuse("expected at most 64 pretokenizers in a Sequence");
    PreTokenizer all = keep_whole;
    for (const Spec& step : steps) all = one_then_other(std::move(all), read_splitter(step));
    return all;
  }
  spec.unsupported(
      "ByteLevel, BertPreTokenizer, Whitespace, WhitespaceSplit, Punctuation, Digits, Split or "
      "Sequence");
}

}  // namespace

PreTokenizer read_pre_tokenizer(const Spec& spec, const Spec& settings,
                                const std::string& class_name) {
  // transformers gives these classes their own pre-tokenizer, whichever tokenizer.json describes.
  const Spec prefix_space = settings["add_prefix_space"];
  if (class_name == "GPT2Tokenizer" || class_name == "RobertaTokenizer" ||
      (class_name.empty() && prefix_space && spec && spec.type() == "ByteLevel")) {
    return byte_level(prefix_space.flag_or(false), true);
  }
  if (class_name == "Qwen2Tokenizer") {
    return one_then_other(
        matches_of(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                   R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"),
        byte_level(prefix_space.flag_or(false), false));
  }
  return read_splitter(spec);
}

}  // namespace example::tokenization
