#include "framework/data/table_stream.hpp"

#include <algorithm>
#include <utility>

#include "framework/data/hash.hpp"
#include "framework/data/tables/messages.hpp"
#include "framework/data/tables/number_column.hpp"
#include "framework/data/tables/streamed_rows.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

/// "7" for "7.0".
std::string_view without_zero_fraction(std::string_view text) {
  if (!text.ends_with(".0")) return text;
  const std::string_view whole = text.substr(0, text.size() - 2);
  const std::string_view digits = whole.substr(whole.starts_with('-') ? 1 : 0);
  const bool is_integer =
      !digits.empty() && digits.find_first_not_of("0123456789") == std::string_view::npos;
  return is_integer ? whole : text;
}

/// Collects the bags of one categorical column.
struct BagColumn {
  std::size_t index;
  std::int64_t buckets;
  std::optional<char> separator;
  std::vector<std::int64_t> ids = {};
  std::vector<std::int64_t> offsets = {};

  void add(std::string_view cell) {
    offsets.push_back(std::ssize(ids));
    while (!cell.empty()) {
      const std::string_view item = separator ? cell.substr(0, cell.find(*separator)) : cell;
      cell.remove_prefix(std::min(item.size() + 1, cell.size()));
      if (const std::string_view name = trimmed(item); !name.empty())
        ids.push_back(data::hash_id(without_zero_fraction(name), buckets));
    }
  }
};

data::TableOptions with_expected_names(const data::TableStreamOptions& options) {
  data::TableOptions table = options.table;
  if (!table.columns.empty() || !table.header) return table;
  table.columns = options.text;
  for (const auto& column : options.categorical) table.columns.push_back(column.name);
  for (const auto& column : options.numeric) table.columns.push_back(column.name);
  // A column that is read in two ways is still one name, and so a weak sign of the header.
  std::ranges::sort(table.columns);
  table.columns.erase(std::ranges::unique(table.columns).begin(), table.columns.end());
  return table;
}

}  // namespace

/// A file's format, and the columns to take from it, which each batch copies and fills.
struct TableStreamPlan {
  std::int64_t file_size;
  SampledTable table;
  DType dtype;
  std::vector<BagColumn> categorical;
  std::vector<NumberColumn> numeric;
  std::vector<std::size_t> text;

  TableStreamPlan(const std::string& path, const data::TableStreamOptions& options)
      // This refuses a pipe, which could not be read again for each epoch.
      : file_size(concerning("TableStream: " + path, [&] { return InputFile(path).size(); })),
        table(sample_table(path, with_expected_names(options))),
        dtype(options.dtype) {
    const TableFormat& format = table.format;
    for (const auto& [name, buckets, separator] : options.categorical) {
      if (buckets < 1) {
        fail("TableStream: expected 1 or more buckets for column {}, but got {}", in_quotes(name),
             buckets);
      }
      categorical.push_back({format.find(name), buckets, separator});
    }
    for (const auto& [name, missing] : options.numeric)
      numeric.emplace_back(format, format.find(name), missing ? missing : options.table.missing,
                           dtype);
    for (const std::string& name : options.text) text.push_back(format.find(name));
    const auto takes_blanks = [](const data::NumericColumn& column) {
      return column.missing.has_value();
    };
    if (!categorical.empty() || std::ranges::any_of(options.numeric, takes_blanks))
      table.format.takes_blanks = true;
  }

  [[nodiscard]] data::TableBatch batch(const std::vector<data::TableStream::Row>& rows) const {
    std::vector<BagColumn> bags = categorical;
    for (BagColumn& column : bags) {
      column.ids.reserve(rows.size());
      column.offsets.reserve(rows.size());
    }
    std::vector<NumberColumn> readers = numeric;
    std::vector<double> numbers;
    numbers.reserve(rows.size() * readers.size());
    data::TableBatch batch;
    batch.texts.resize(text.size());

    TextRow cells;
    for (const data::TableStream::Row& row : rows) {
      split_row(table.format, row, cells);
      for (BagColumn& column : bags) column.add(cells[column.index]);
      for (NumberColumn& column : readers)
        numbers.push_back(column.read(cells[column.index()], row.line));
      for (std::size_t i = 0; i < text.size(); ++i) batch.texts[i].emplace_back(cells[text[i]]);
      batch.lines.push_back(row.line);
    }
    for (const BagColumn& column : bags) {
      batch.ids.push_back(from_values(column.ids));
      batch.offsets.push_back(from_values(column.offsets));
    }
    batch.numbers = from_values(numbers, {rows.size(), readers.size()}, {.dtype = dtype});
    return batch;
  }
};

}  // namespace ember::detail

namespace ember::data {

TableStream::Reader::Reader(const TableStream& stream)
    : rows_(std::make_unique<detail::StreamedRows>(
          std::shared_ptr<const detail::SampledTable>(stream.plan_, &stream.plan_->table))) {}

TableStream::Reader::Reader(Reader&&) noexcept = default;
TableStream::Reader& TableStream::Reader::operator=(Reader&&) noexcept = default;
TableStream::Reader::~Reader() = default;

std::optional<TableStream::Row> TableStream::Reader::next() {
  return detail::within_memory(rows_->source(), [&] { return rows_->next(); });
}

TableStream::TableStream(const std::string& path, const TableStreamOptions& options)
    : plan_(detail::within_memory(
          path, [&] { return std::make_shared<const detail::TableStreamPlan>(path, options); })) {}

const std::vector<std::string>& TableStream::columns() const& {
  return plan_->table.format.columns.all();
}

bool TableStream::has(const std::string& column) const {
  return !plan_->table.format.columns.matches(column).empty();
}

TableBatch TableStream::batch(const std::vector<Row>& rows) const {
  return detail::within_memory(plan_->table.format.source, [&] { return plan_->batch(rows); });
}

std::int64_t TableStream::fingerprint() const {
  return hash_id(fmt::format("{} {}", plan_->file_size, plan_->table.start), INT64_MAX);
}

}  // namespace ember::data
