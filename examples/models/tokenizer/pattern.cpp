#include "pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <new>

#include "examples/support/text.hpp"
#include "framework/core/error.hpp"

namespace example::tokenization {
namespace {

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// Null if it does not compile.
std::shared_ptr<pcre2_code> compile_pcre2(const std::string& regex, int& error) {
  PCRE2_SIZE offset = 0;
  return {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(regex.c_str()), regex.size(),
                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                        &offset, nullptr),
          pcre2_code_free};
}

[[noreturn]] void refuse_syntax(std::string_view syntax) {
  throw ember::Error(std::string(syntax) + " is not supported");
}

/// Takes what follows a backslash off the regex, and gives the whole escape as PCRE2 spells it.
std::string take_escape(std::string_view& regex, bool in_class) {
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  const std::string latin1 = "¹²³¼½¾";  // which Oniguruma adds to it outside a class
  const std::string letter(regex.empty() ? "" : take_character(regex).first);
  if (letter == "s") return R"(\p{White_Space})";  // PCRE2's \s also takes U+180E
  if (letter == "S") return R"(\P{White_Space})";
  if (letter == "w") return in_class ? word : '[' + word + latin1 + ']';
  if (letter == "W" && !in_class) return "[^" + word + latin1 + ']';
  if (letter == "v") return R"(\x0B)";
  if (letter.find_first_of("WbBhHQV") == 0) refuse_syntax('\\' + letter);
  if (letter.find_first_of("pPx") != 0 || !regex.starts_with('{')) return '\\' + letter;

  const std::string name(regex.substr(1, regex.find('}') - 1));
  regex.remove_prefix(std::min(name.size() + 2, regex.size()));
  // Without "sc:", PCRE2's \p{Han} also takes the punctuation that Han shares with other scripts.
  int error = 0;
  const bool is_script = letter != "x" && compile_pcre2("\\p{sc:" + name + '}', error) != nullptr;
  return '\\' + letter + (is_script ? "{sc:" : "{") + name + '}';
}

/// Rewrites or refuses what Oniguruma and PCRE2 would read differently.
std::string in_pcre2_syntax(std::string_view regex) {
  std::string result;
  int open_classes = 0;
  while (!regex.empty()) {
    const auto refuse_any = [&](std::initializer_list<std::string_view> syntaxes) {
      for (const std::string_view syntax : syntaxes) {
        if (regex.starts_with(syntax)) refuse_syntax(syntax);
      }
    };
    if (open_classes > 0) {
      refuse_any({"&&", "[^", "[:"});
    } else {
      refuse_any({"{,", "}+", "(?m"});
    }
    const char next = regex.front();
    regex.remove_prefix(1);
    if (next == '\\') {
      result += take_escape(regex, open_classes > 0);
    } else if (next == '[') {  // a class within a class adds its members
      if (open_classes++ == 0) result += next;
    } else if (next == ']' && open_classes > 0) {
      if (--open_classes == 0) result += next;
    } else {
      result += next;
    }
  }
  return result;
}

std::string escaped_for_regex(std::string_view literal) {
  std::string regex;
  for (const unsigned char byte : literal) {
    if (byte < 0x80 && std::ispunct(byte) != 0) regex += '\\';
    regex += static_cast<char>(byte);
  }
  return regex;
}

}  // namespace

Pattern::Pattern(std::string_view regex) {
  int error = 0;
  const auto code = compile_pcre2(in_pcre2_syntax(regex), error);
  if (!code) throw ember::Error(pcre2_message(error));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where that fails, it is interpreted
  code_ = code;
}

Pattern Pattern::read(const Spec& spec) {
  const std::string regex =
      spec["String"] ? escaped_for_regex(spec["String"].text()) : spec["Regex"].text();
  try {
    return Pattern(regex);
  } catch (const ember::Error& error) {
    spec.refuse("in the pattern " + in_quotes(regex) + ", " + error.what());
  }
}

void Pattern::scan(std::string_view text,
                   ember::FunctionRef<void(std::string_view part, bool is_match)> visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  // Checking the UTF-8 again for every match would take quadratic time.
  const auto search = [&](std::size_t from, std::uint32_t options) {
    return pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                       reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  };

  std::size_t done = 0;
  for (std::uint32_t options = 0; done < text.size(); options = PCRE2_NOTEMPTY_ATSTART) {
    int status = search(done, options);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(done, options | PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    if (status < 0) {
      throw ember::Error("the tokenizer's pattern fails on " + in_quotes(text.substr(done, 200)) +
                         ": " + pcre2_message(status));
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) visit(text.substr(done, bounds[0] - done), false);
    visit(text.substr(bounds[0], bounds[1] - bounds[0]), true);
    done = bounds[1];
  }
}

}  // namespace example::tokenization
