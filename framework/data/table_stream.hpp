#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "framework/data/table.hpp"

namespace ember::detail {
struct AliasAccess;
struct TableStreamPlan;
class StreamedRows;
}  // namespace ember::detail

namespace ember::data {

/// A column whose cells become ids, by `hash_id`. "7.0", as pandas writes a 7 in a column with
/// gaps, counts as "7". A blank cell is an empty bag.
struct CategoricalColumn {
  std::string name;
  std::int64_t buckets = 0;            ///< the rows of its embedding table
  std::optional<char> separator = {};  ///< '|' makes "Action|Comedy" a bag of two ids
};

/// A column whose cells become numbers, as by `Table::numbers`.
struct NumericColumn {
  std::string name;
  std::optional<double> missing = {};  ///< in place of the table's, for this column
};

/// The options of a `TableStream`: the columns to read, and how the file was saved.
struct TableStreamOptions {
  std::vector<CategoricalColumn> categorical = {};
  std::vector<NumericColumn> numeric = {};
  std::vector<std::string> text = {};  ///< columns whose cells stay strings
  DType dtype = DType::float32;        ///< of the numbers
  TableOptions table = {};             ///< its `columns` default to those named above
};

/// Some rows of a `TableStream`, on the CPU. The columns are in the order of the options.
struct TableBatch {
  Variables ids;      ///< int64, for each categorical column: its bags end to end
  Variables offsets;  ///< int64 [rows], for each categorical column: where each bag starts
  Variable numbers;   ///< [rows, numeric columns]
  std::vector<std::vector<std::string>> texts;  ///< [text column][row]
  std::vector<std::int64_t> lines;              ///< where each row starts in the file
};

/// A table of any length, gzipped or not, as a `Stream` in constant memory. It gives the cells that
/// `read_table` gives. The first 1,000 rows settle the layout and the decimal mark, and a later row
/// that contradicts them is an error with its line.
///
///     const data::TableStream log("clicks.csv.gz", {.categorical = {{"user", 1 << 20},
///                                                                   {"genres", 256, '|'}},
///                                                   .numeric = {{"clicked"}, {"age", 0.0}}});
///     data::DataLoader loader(log, {.batch_size = 1024, .shuffle = true, .num_workers = 1});
///     for (const data::TableBatch& batch : loader) tables(batch.ids, batch.offsets);
class TableStream {
 public:
  /// A row that is not yet cut into cells.
  struct Row {
    std::string text;
    std::int64_t line = 0;
  };

  /// One pass over the file.
  class Reader {
   public:
    explicit Reader(const TableStream& stream);
    Reader(Reader&&) noexcept;
    Reader& operator=(Reader&&) noexcept;
    ~Reader();

    [[nodiscard]] std::optional<Row> next();

   private:
    std::unique_ptr<detail::StreamedRows> rows_;
  };

  /// Reads the first rows, and refuses a file that lacks a column.
  explicit TableStream(const std::string& path, const TableStreamOptions& options = {});

  /// All the names in the header.
  [[nodiscard]] const std::vector<std::string>& columns() const&;
  [[nodiscard]] std::vector<std::string> columns() && { return columns(); }
  /// Whether one of them matches.
  [[nodiscard]] bool has(const std::string& column) const;

  [[nodiscard]] Reader open() const { return Reader(*this); }
  [[nodiscard]] TableBatch batch(const std::vector<Row>& rows) const;
  /// Of the file's size and its first rows.
  [[nodiscard]] std::int64_t fingerprint() const;

 private:
  friend detail::AliasAccess;

  [[nodiscard]] static std::shared_ptr<const TableStream> alias_of(const TableStream& other) {
    return std::make_shared<const TableStream>(other);
  }

  std::shared_ptr<const detail::TableStreamPlan> plan_;
};

}  // namespace ember::data
