#pragma once

// Texts and their labels, from the files that people keep them in.

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace example {

struct Document {
  std::string text;
  std::vector<std::string> labels;  ///< fastText's lines may have several
};

using Documents = std::vector<Document>;

struct FileFormat {
  std::string text_column = "text";
  std::string label_column = "label";
  bool no_header = false;
  std::string encoding;
};

/// Reads a table, or fastText's lines such as "__label__spam Buy now". It says on standard error
/// how many it leaves out for lack of a label or a text.
[[nodiscard]] Documents read_labelled(const std::string& path, const FileFormat& format);

/// Reads the same, where labels may be missing, or one text from each non-empty line.
[[nodiscard]] Documents read_unlabelled(const std::string& path, const FileFormat& format);

/// A text as its file has it.
struct Text {
  std::int64_t line = 0;  ///< on which it starts
  std::string text;

  [[nodiscard]] bool is_blank() const;
};

using Texts = std::vector<Text>;

/// Reads every row of a table's text column, or else, unless it `must_be_table`, each line that is
/// not blank. `option` is the one that names the column, for messages.
[[nodiscard]] Texts read_texts(const std::string& path, const FileFormat& format,
                               const std::string& option, bool must_be_table);

/// Each query goes with the text at its position.
struct TextPairs {
  Texts queries;
  Texts texts;
};

/// Reads two columns of a table. It says on standard error how many rows it leaves out for lack of
/// either.
[[nodiscard]] TextPairs read_pairs(const std::string& path, const std::string& query_column,
                                   const FileFormat& format);

/// Text as a cell of tab-separated output: on one line, and neither a formula nor an open quote.
[[nodiscard]] std::string tsv_cell(const std::string& text);

/// Numbers for labels. Spellings that differ only in case, in a final full stop, or as 1 and 1.0
/// do, are one label.
class Labels {
 public:
  explicit Labels(const std::vector<std::string>& names);

  /// The distinct labels, sorted, each in its commonest spelling.
  [[nodiscard]] static std::vector<std::string> names_in(const Documents& documents);
  /// The position of a label among the names, or -1.
  [[nodiscard]] std::int64_t number(const std::string& label) const;

 private:
  std::unordered_map<std::string, std::int64_t> numbers_;
};

/// Moves every `every`th document out, and returns those. With 0, it moves none. Counting each
/// label on its own is fair to a file whose labels take turns.
[[nodiscard]] Documents hold_out(Documents& documents, std::int64_t every, bool by_label);

}  // namespace example
