#include "framework/data/tables/streamed_rows.hpp"

#include <algorithm>
#include <utility>

#include "framework/data/tables/totals.hpp"

namespace ember::detail {
namespace {

/// Adds to the text until it has that size, or the file ends.
void read_until(TextReader& file, std::string& text, std::size_t size) {
  while (text.size() < size && !file.has_ended()) text += file.next();
}

}  // namespace

SampledTable sample_table(const std::string& path, data::TableOptions options) {
  TextReader file("TableStream", path, options.encoding);
  std::string text;
  do {
    read_until(file, text, text.size() + text.size() / 2 + 1);
  } while (!file.has_ended() && !holds_sample(text, options));
  TableFormat format(text, TextAtHand::sample, path, std::move(options), [](const TextRow&) {});
  std::string start = text.substr(0, format.layout.data_offset + 4096);
  return {std::move(format), std::move(start)};
}

void split_row(const TableFormat& format, const data::TableStream::Row& text, TextRow& row) {
  // The reader takes an empty text for the end.
  const std::string_view cells = text.text.empty() ? std::string_view("\n") : text.text;
  RowReader reader(cells, text.line, format.layout.dialect);
  if (!reader.next(row)) fail("{}, {}", format.source, reader.fault());
  format.complete(row);
}

StreamedRows::StreamedRows(std::shared_ptr<const SampledTable> table)
    : table_(std::move(table)),
      file_("TableStream", table_->format.source, table_->format.options.encoding),
      line_(table_->format.layout.data_line) {
  read_until(file_, text_, table_->start.size());
  if (!text_.starts_with(table_->start))
    fail("{} has changed since its TableStream was made", table_->format.source);
  rest_ = std::string_view(text_).substr(table_->format.layout.data_offset);
  ahead_ = next_with_total();
}

std::optional<StreamedRows::Row> StreamedRows::next() {
  if (!ahead_) return {};
  std::optional<Row> row = std::exchange(ahead_, next_with_total());
  if (!ahead_ && is_total(*row)) return {};
  return row;
}

std::optional<StreamedRows::Row> StreamedRows::next_with_total() {
  const TableFormat& format = table_->format;
  while (!rest_.empty() || read_on()) {
    if (const std::string_view line = rest_.substr(0, rest_.find('\n')); is_plain_data(line)) {
      rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
      return Row{std::string(line), line_++};
    }
    RowReader reader(rest_, line_, format.layout.dialect);
    if (!reader.next(cells_)) {
      if (reader.ran_out() && rest_.size() <= longest_quote && read_on()) continue;
      fail("{}, {}{} If quotes are text in this file, set the option `quoting` to false.",
           format.source, reader.fault(), reader.ran_out() ? "." : "");
    }
    rest_ = reader.rest();
    line_ = reader.line();
    if (!format.leaves_out(cells_)) return Row{std::string(cells_.text), cells_.line};
  }
  return {};
}

/// Whether a line is a whole row, and its first cell shows that it is neither blank nor a header.
bool StreamedRows::is_plain_data(std::string_view line) const {
  const TableLayout& layout = table_->format.layout;
  if (layout.dialect.quoting && line.find('"') != std::string_view::npos) return false;
  const std::string_view first = trimmed(line.substr(0, line.find(layout.dialect.delimiter)));
  return !first.empty() && (layout.is_json || first != layout.heading.cells[0]);
}

/// The sums take a second pass, which only a row that calls itself a total is worth.
bool StreamedRows::is_total(const Row& last) const {
  TextRow total;
  split_row(table_->format, last, total);
  return leaves_out_as_total(table_->format, total, [&](RowVisitor visit) {
    StreamedRows again(table_);
    TextRow cells;
    for (auto row = again.ahead_; row && row->line < last.line; row = again.next_with_total()) {
      split_row(table_->format, *row, cells);
      visit(cells);
    }
  });
}

bool StreamedRows::read_on() {
  const std::size_t left = rest_.size();
  text_.erase(0, text_.size() - left);
  read_until(file_, text_, 2 * left + 1);
  rest_ = text_;
  return text_.size() > left;
}

}  // namespace ember::detail
