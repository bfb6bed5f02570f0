#include "documents.hpp"

#include <algorithm>
#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <string_view>
#include <utility>

#include "framework/core/error.hpp"
#include "framework/core/warning.hpp"
#include "framework/data/logs.hpp"
#include "framework/data/table.hpp"
#include "framework/data/text_file.hpp"
#include "text.hpp"

namespace example {
namespace {

using ember::Error;
using ember::data::Table;

constexpr std::string_view label_prefix = "__label__";

/// Documents, each with the line that it starts on.
using Entries = std::vector<std::pair<std::int64_t, Document>>;

std::string key_of(std::string_view label) {
  if (label.size() > 1 && label.find_last_of(".,:") == label.size() - 1) label.remove_suffix(1);
  // pandas writes 1 as 1.0 in a column with gaps.
  if (const std::size_t point = label.find_first_not_of("-0123456789");
      point > 0 && point < label.size() && label[point] == '.' &&
      label.find_first_not_of('0', point + 1) == std::string_view::npos) {
    label = label.substr(0, point);
  }
  return folded(label);
}

Document parse_line(std::string_view line) {
  Document document;
  const std::string spaced = one_line(line);
  for (const std::string_view word : pieces_of(spaced, " ")) {
    if (!word.starts_with(label_prefix)) {
      document.text.append(document.text.empty() ? "" : " ").append(word);
    } else if (word.size() > label_prefix.size()) {
      document.labels.emplace_back(word.substr(label_prefix.size()));
    }
  }
  return document;
}

Texts filled_lines(std::string_view text) {
  Texts lines;
  for (std::int64_t number = 1; !text.empty(); ++number) {
    Text line{number, std::string(text.substr(0, text.find('\n')))};
    text.remove_prefix(std::min(line.text.size() + 1, text.size()));
    if (!line.is_blank()) lines.push_back(std::move(line));
  }
  return lines;
}

Entries parse_lines(std::string_view text) {
  Entries entries;
  for (const Text& line : filled_lines(text)) {
    Document document = parse_line(line.text);
    if (!document.text.empty() || !document.labels.empty())
      entries.emplace_back(line.line, std::move(document));
  }
  return entries;
}

/// Whether it starts as JSON Lines do. `Table` says what is wrong with a file that only seems so.
bool is_json_lines(std::string_view text) {
  const std::size_t brace = text.find_first_not_of(" \t\n");
  if (brace == std::string_view::npos || text[brace] != '{') return false;
  const std::size_t key = text.find_first_not_of(" \t\n", brace + 1);
  return key != std::string_view::npos && text[key] == '"';
}

/// Whether a line with a label comes before anything that could be a table's header.
bool is_fasttext(std::string_view text) {
  if (is_json_lines(text)) return false;
  for (const std::string_view line : pieces_of(text.substr(0, 1 << 20), "\n")) {
    if (!parse_line(line).labels.empty()) return true;
    if (line.find_first_of(",;|\t") != std::string_view::npos) break;
  }
  return false;
}

Texts column_of(const Table& table, const std::string& name, const std::string& option,
                const FileFormat& format) {
  Texts texts;
  try {
    for (std::string& cell : table.strings(name))
      texts.push_back({table.line(std::ssize(texts)), std::move(cell)});
  } catch (const Error& error) {
    throw Error(error.what() + (".\nName the column with " + option) +
                (format.no_header ? "." : ", or give --no-header and its number."));
  }
  return texts;
}

Entries parse_table(std::string_view text, const std::string& path, const FileFormat& format,
                    bool with_labels) {
  std::vector<std::string> names{format.text_column};
  if (with_labels) names.push_back(format.label_column);
  const Table table(text, path, {.columns = names, .header = !format.no_header});
  Texts texts = column_of(table, format.text_column, "--text-column", format);
  const Texts labels =
      with_labels ? column_of(table, format.label_column, "--label-column", format) : Texts();
  Entries entries;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    Document document{std::move(texts[row].text), {}};
    if (std::string label = with_labels ? one_line(labels[row].text) : ""; !label.empty())
      document.labels.push_back(std::move(label));
    entries.emplace_back(texts[row].line, std::move(document));
  }
  return entries;
}

/// By the file's name, as JSON Lines, or by a first line with the texts' column and another.
bool is_table(std::string_view text, const std::string& path, const FileFormat& format) {
  std::string name = folded(path);
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".csv") || name.ends_with(".tsv") || is_json_lines(text)) return true;
  bool has_texts = false;
  const ember::WarningHandler handler = ember::set_warning_handler({});  // it may be no table
  try {
    const Table table(text, path, {.columns = {format.text_column}, .first_line = 1});
    has_texts = table.columns().size() > 1 && table.has(format.text_column);
  } catch (const Error&) {
    has_texts = false;
  }
  ember::set_warning_handler(handler);
  return has_texts;
}

}  // namespace

Documents read_labelled(const std::string& path, const FileFormat& format) {
  const std::string text = ember::data::read_text(path, {.encoding = format.encoding});
  Entries entries = !format.no_header && is_fasttext(text) ? parse_lines(text)
                                                           : parse_table(text, path, format, true);
  const auto is_lacking = [](const Entries::value_type& entry) {
    return entry.second.labels.empty() || one_line(entry.second.text).empty();
  };
  if (const auto first = std::ranges::find_if(entries, is_lacking); first != entries.end()) {
    const std::int64_t line = first->first;
    std::fprintf(stderr,
                 "%s: leaving out %zu without a label or a text, first on line %" PRId64 "\n",
                 path.c_str(), std::erase_if(entries, is_lacking), line);
  }
  if (entries.empty()) throw Error(path + " holds no text with a label");
  Documents documents;
  for (auto& entry : entries) documents.push_back(std::move(entry.second));
  return documents;
}

Documents read_unlabelled(const std::string& path, const FileFormat& format) {
  const std::string text = ember::data::read_text(path, {.encoding = format.encoding});
  const bool lines = (!format.no_header && is_fasttext(text)) || !is_table(text, path, format);
  Documents documents;
  for (auto& entry : lines ? parse_lines(text) : parse_table(text, path, format, false))
    documents.push_back(std::move(entry.second));
  if (documents.empty()) throw Error(path + " holds no texts");
  return documents;
}

bool Text::is_blank() const {
  // Most texts show it by their first byte.
  return (text.empty() || std::isgraph(static_cast<unsigned char>(text[0])) == 0) &&
         one_line(text).empty();
}

Texts read_texts(const std::string& path, const FileFormat& format, const std::string& option,
                 bool must_be_table) {
  const std::string text = ember::data::read_text(path, {.encoding = format.encoding});
  Texts texts;
  if (must_be_table || is_table(text, path, format)) {
    const Table table(text, path, {.columns = {format.text_column}, .header = !format.no_header});
    texts = column_of(table, format.text_column, option, format);
  } else {
    texts = filled_lines(text);
  }
  if (std::ranges::all_of(texts, &Text::is_blank)) throw Error(path + " holds no texts");
  return texts;
}

TextPairs read_pairs(const std::string& path, const std::string& query_column,
                     const FileFormat& format) {
  const Table table = ember::data::read_table(path, {.columns = {query_column, format.text_column},
                                                     .header = !format.no_header,
                                                     .encoding = format.encoding});
  Texts queries = column_of(table, query_column, "--query-column", format);
  Texts texts = column_of(table, format.text_column, "--text-column", format);
  for (const char* name : {"label", "score"}) {
    if (table.has(name) && folded(query_column) != name && folded(format.text_column) != name) {
      std::fprintf(stderr, "%s: the column \"%s\" is not read; every row counts as a match\n",
                   path.c_str(), name);
    }
  }
  TextPairs pairs;
  std::vector<std::int64_t> lacking;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    if (queries[row].is_blank() || texts[row].is_blank()) {
      lacking.push_back(texts[row].line);
    } else {
      pairs.queries.push_back(std::move(queries[row]));
      pairs.texts.push_back(std::move(texts[row]));
    }
  }
  if (!lacking.empty()) {
    std::fprintf(stderr,
                 "%s: leaving out %zu without a query or a text, first on line %" PRId64 "\n",
                 path.c_str(), lacking.size(), lacking.front());
  }
  if (pairs.texts.empty()) throw Error(path + " holds no pairs");
  return pairs;
}

std::string tsv_cell(const std::string& text) {
  return ember::data::csv_cell(one_line(text), '\t');
}

Labels::Labels(const std::vector<std::string>& names) {
  for (std::int64_t i = 0; i < std::ssize(names); ++i) numbers_[key_of(names[i])] = i;
}

std::vector<std::string> Labels::names_in(const Documents& documents) {
  using Spellings = std::map<std::string, std::int64_t>;
  std::map<std::string, Spellings> labels;
  for (const Document& document : documents)
    for (const std::string& label : document.labels) ++labels[key_of(label)][label];
  std::vector<std::string> names;
  names.reserve(labels.size());
  for (const auto& [key, spellings] : labels)
    names.push_back(std::ranges::max_element(spellings, {}, &Spellings::value_type::second)->first);
  return names;
}

std::int64_t Labels::number(const std::string& label) const {
  const auto found = numbers_.find(key_of(label));
  return found != numbers_.end() ? found->second : -1;
}

Documents hold_out(Documents& documents, std::int64_t every, bool by_label) {
  std::unordered_map<std::string, std::int64_t> seen;
  Documents kept;
  Documents held;
  for (Document& document : documents) {
    const std::int64_t count = ++seen[by_label ? key_of(document.labels.front()) : ""];
    (every > 0 && count % every == 0 ? held : kept).push_back(std::move(document));
  }
  documents = std::move(kept);
  return held;
}

}  // namespace example
