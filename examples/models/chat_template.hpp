#pragma once

// Reads a Jinja chat template far enough to tell which format it lays out. Nothing in it is run.

#include <string>
#include <string_view>
#include <vector>

namespace example {

struct TemplateOutline {
  /// A string in a tag.
  struct Literal {
    std::string text;
    bool is_for_tools = false;  ///< it tests for tools, or cannot be reached without them
  };

  /// Each tag's code in braces, in one spelling: without spaces, with `.role` for `['role']`, and
  /// with strings unescaped, joined, and in single quotes.
  std::string code;
  std::vector<Literal> literals;
  std::string text;  ///< all that is written from between the tags
};

[[nodiscard]] TemplateOutline outline_of(std::string_view jinja);

}  // namespace example
